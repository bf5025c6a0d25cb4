#include "harness/bisect/bisection.h"

#include <fmt/format.h>

#include <algorithm>

#include "harness/base/error.h"
#include "harness/base/hash.h"
#include "harness/base/text.h"
#include "harness/bisect/explain.h"

namespace ulpgate::bisect {
namespace {

namespace fs = std::filesystem;

/// The journal, the executor and the prober of one invocation.
class Invocation {
 public:
  /// `facts` are what decides a run's result, besides the commands. Journals are found by their
  /// hash, so its form must never change.
  Invocation(const Request& request, const Path& home, std::vector<std::string> facts)
      : executor_(request.uses_slurm ? slurm_executor(request.sbatch_options) : local_executor()),
        identity_(identity_of(request.commands, std::move(facts))),
        journal_(request.journal.empty() ? home / "ulpgate-bisect" / identity_.substr(0, 12)
                                         : request.journal,
                 identity_, request.start_afresh),
        prober_(journal_, *executor_, request.commands,
                request.kind == Kind::commits ? Path() : fs::current_path()),
        earlier_runs_(prober_.runs()),
        explains_(request.explains) {}

  ProbeRunner& prober() { return prober_; }
  [[nodiscard]] const Path& folder() const { return journal_.folder(); }

  [[nodiscard]] Result finish(Result result, Kind kind) {
    if (explains_) {
      explain(result, prober_, folder());
    }
    result.kind = kind;
    result.runs = prober_.runs();
    result.new_runs = result.runs - earlier_runs_;
    result.journal = folder();
    if (!prober_.edited_scripts().empty()) {
      result.notes.push_back(
          "The journal's earlier runs were not used, since these have changed: " +
          join(prober_.edited_scripts(), [](const Path& file) { return file.string(); }));
    }
    return result;
  }

 private:
  static std::string identity_of(const Commands& commands, std::vector<std::string> facts) {
    facts.insert(facts.end(), {commands.build, commands.run, commands.log.string()});
    return hash_of(join(facts, std::identity(), std::string(1, '\0')));
  }

  std::unique_ptr<Executor> executor_;
  std::string identity_;
  Journal journal_;
  ProbeRunner prober_;
  std::size_t earlier_runs_;
  bool explains_;
};

Result of_commits(const Request& request) {
  const Repository repository(request.repository);
  const std::string good = repository.resolve(request.good);
  const std::string bad = repository.resolve(request.bad);
  const Range range = range_between(repository, good, bad, request.range);
  std::vector<std::string> facts = {"commits", good, bad};
  std::vector<Patch> patches;
  for (const std::string& name : request.patches) {
    facts.push_back(patches.emplace_back(read_patch(repository, name)).text);
  }
  Invocation invocation(request, repository.git_dir(), facts);
  const Path home = request.worktrees.empty() ? cache_folder() / "worktrees" : request.worktrees;
  Worktrees worktrees(repository,
                      fs::absolute(home) / hash_of(invocation.folder().string()).substr(0, 12),
                      patches, request.is_incremental);
  invocation.prober().use(worktrees);
  return invocation.finish(
      bisect_commits(repository, range, request.plan, worktrees, invocation.prober()),
      Kind::commits);
}

Space space_of_values(const Request& request) {
  const std::vector<std::string>& values = request.values;
  const auto place_of = [&](const std::string& value, std::size_t otherwise) {
    const auto place = static_cast<std::size_t>(std::ranges::find(values, value) - values.begin());
    if (!value.empty() && place == values.size()) {
      throw Error(fmt::format("'{}' is not one of --values: {}", value, join(values)));
    }
    return value.empty() ? otherwise : place;
  };
  const std::size_t last = values.size() - 1;
  const std::size_t good = place_of(request.good, request.bad == values.front() ? last : 0);
  const std::size_t bad = place_of(request.bad, good == last ? 0 : last);
  if (good == bad) {
    throw Error("--values needs two different values at least, such as 2.1,2.2,2.3");
  }
  Space space{{}, {}, {}, bad < good};
  for (std::size_t place = std::min(good, bad); place <= std::max(good, bad); ++place) {
    space.subjects.push_back({.value = values[place]});
    space.labels.push_back({values[place]});
  }
  space.graph = chain(space.subjects.size());
  return space;
}

Result of_values(const Request& request) {
  Space space = space_of_values(request);
  std::vector<std::string> facts = {"values", fs::current_path()};
  facts.insert(facts.end(), request.values.begin(), request.values.end());
  Invocation invocation(request, ".", facts);
  Outcome outcome = search(space, request.plan, invocation.prober());
  // Nobody has said which end is good, so the question may be which value is the first to work.
  if (outcome.stop == Stop::good_fails && request.good.empty() && request.bad.empty()) {
    space.seeks_fix = true;
    outcome = search(space, request.plan, invocation.prober());
  }
  return invocation.finish(conclude(space, outcome, request.plan.criteria), Kind::values);
}

Result of_configs(Request request) {
  const ConfigPair configs(request.good, request.bad);
  request.commands.config_name = "config" + Path(request.good).extension().string();
  Invocation invocation(
      request, ".",
      {"configs", fs::current_path(), read_text(request.good), read_text(request.bad)});
  return invocation.finish(bisect_settings(configs, request.plan, invocation.prober()),
                           Kind::configs);
}

}  // namespace

Result conclude(const Space& space, const Outcome& outcome, const Criteria& criteria) {
  Result result = result_of(space, outcome, criteria);
  if (outcome.witness != nullptr) {
    for (const Trial& trial : outcome.trials.all) {
      const bool has_failed = is_untestable(*trial.record, criteria) ||
                              !signature_of(*trial.record, Metric::crash).empty();
      if (has_failed || !trial.record->unread.empty() || outcome.stop == Stop::resumes) {
        Journal::set_aside(trial.record->folder);
      }
    }
  }
  if (outcome.stop == Stop::unusable_end || outcome.stop == Stop::stopped_working ||
      outcome.stop == Stop::resumes) {
    throw Error(result.notes.front());
  }
  return result;
}

Result bisect(Request request) {
  const Commands& commands = request.commands;
  if (commands.jobs > 1 && !commands.log.empty() &&
      (request.kind != Kind::commits || commands.log.is_absolute())) {
    throw Error("with --jobs, all the probes would write to " + commands.log.string() +
                ". Have --run print its log, or name one inside the worktree.");
  }
  if (request.kind == Kind::commits) {
    return of_commits(request);
  }
  return request.kind == Kind::values ? of_values(request) : of_configs(std::move(request));
}

}  // namespace ulpgate::bisect

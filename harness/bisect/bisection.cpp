#include "harness/bisect/bisection.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "harness/base/error.h"
#include "harness/base/hash.h"
#include "harness/base/text.h"
#include "harness/bisect/explain.h"
#include "harness/bisect/space/values.h"
#include "harness/bisect/stack/commits.h"
#include "harness/bisect/stack/revert.h"
#include "harness/runs/secrets.h"

namespace ulpgate::bisect {
namespace {

namespace fs = std::filesystem;
using Patches = std::vector<std::vector<Patch>>;

/// The journal, the executor, the prober and its folders, of one invocation.
class Invocation {
 public:
  /// `facts` are what decides a run's result, besides the commands. Journals are found by their
  /// hash, so its form must never change.
  Invocation(const Request& request, const Path& home, std::vector<std::string> facts)
      : request_(request),
        executor_(request.uses_slurm ? slurm_executor(request.sbatch_options) : local_executor()),
        identity_(identity_of(request.commands, std::move(facts))),
        journal_(request.journal.empty() ? home / "ulpgate-bisect" / identity_.substr(0, 12)
                                         : request.journal,
                 identity_, request.start_afresh),
        prober_(journal_, *executor_, request.commands,
                request.kind == Kind::commits ? Path() : fs::current_path()),
        earlier_runs_(prober_.runs()) {}

  ProbeRunner& prober() { return prober_; }

  /// From now on, probes run in the current folder.
  void work_in_place() {
    if (!in_place_) {
      in_place_.emplace(no_members_, Patches(), options_at(journal_.folder() / "builds"));
    }
    prober_.use(*in_place_, request_.commands.build);
  }

  /// From now on, probes run in worktrees.
  Workspace& work_in(const Members& members, const Patches& patches,
                     std::map<std::string, std::string> variables = {}) {
    const Path home =
        request_.worktrees.empty() ? cache_folder() / "worktrees" : request_.worktrees;
    if (!worktrees_) {
      worktrees_.emplace(
          members, patches,
          options_at(fs::absolute(home) / hash_of(journal_.folder().string()).substr(0, 12)));
    }
    prober_.use(*worktrees_, request_.commit_build.value_or(request_.commands.build),
                std::move(variables));
    return *worktrees_;
  }

  /// Of the culprits that were found where the probes now run.
  void follow_up(Result& result, const Members& members) {
    if (request_.confirms) {
      confirm_by_reverting(result, request_.plan, prober_);
    }
    if (request_.explains) {
      explain(result, prober_, journal_.folder());
    }
    for (Culprit& culprit : result.culprits) {
      culprit.rerun =
          rerun_command(culprit, result, members, request_.words, request_.commands.config_name);
    }
  }

  [[nodiscard]] Result finish(Result result) {
    result.kind = request_.kind;
    result.runs = prober_.runs();
    result.new_runs = result.runs - earlier_runs_;
    result.journal = journal_.folder();
    result.command = runs::redacted("ulpgate bisect" + request_.words.all);
    if (!prober_.edited_scripts().empty()) {
      result.notes.push_back(
          "The journal's earlier runs were not used, since these have changed: " +
          join(prober_.edited_scripts(), [](const Path& file) { return file.string(); }));
    }
    for (std::optional<Workspace>* each : {&in_place_, &worktrees_}) {
      if (*each && result.stop != Stop::interrupted && result.stop != Stop::out_of_runs) {
        (*each)->finish();
      }
    }
    return result;
  }

 private:
  static std::string identity_of(const Commands& commands, std::vector<std::string> facts) {
    facts.insert(facts.end(), {commands.build, commands.run, commands.log.string()});
    return hash_of(join(facts, std::identity(), std::string(1, '\0')));
  }

  [[nodiscard]] WorkspaceOptions options_at(const Path& root) const {
    return {root, request_.commands.jobs, request_.is_incremental, request_.keeps_builds,
            earlier_runs_ > 0};
  }

  const Request& request_;
  std::unique_ptr<Executor> executor_;
  std::string identity_;
  Journal journal_;
  ProbeRunner prober_;
  std::size_t earlier_runs_;
  Members no_members_;
  std::optional<Workspace> in_place_;
  std::optional<Workspace> worktrees_;
};

Patches read_patches(const Request& request, const Members& members,
                     std::vector<std::string>& facts) {
  Patches patches(members.size());
  for (const std::string& word : request.patches) {
    const auto [named, name] = for_member(members, word);
    const std::size_t member = named.value_or(0);
    facts.push_back(
        (member == 0 ? "" : members[member].name) +
        patches[member].emplace_back(read_patch(*members[member].repository, name)).text);
  }
  return patches;
}

Result of_commits(const Request& request) {
  Members members = open_members(request.repositories);
  const Ends ends = resolve_ends(members, request.good, request.bad);
  vet_range(members, ends, request.range);
  std::vector<std::string> facts = {"commits", ends.good.empty() ? "auto" : join(ends.good),
                                    join(ends.bad)};
  const Patches patches = read_patches(request, members, facts);
  Invocation invocation(request, members.front().repository->git_dir(), facts);
  Result result = bisect_commits({members, request.range, request.plan,
                                  invocation.work_in(members, patches), invocation.prober()},
                                 ends);
  invocation.follow_up(result, members);
  return invocation.finish(std::move(result));
}

/// The search among the commits between a culprit's value and the one before.
Result between_values(const Request& request, const Culprit& culprit, bool seeks_fix,
                      Members& members, const Patches& patches, Invocation& invocation) {
  std::array<std::string, 2> values = {culprit.parent.value_or(Subject()).value,
                                       culprit.subject.value};
  const std::string pair = fmt::format("{} and {}", values[0], values[1]);
  Plan plan = request.plan;
  plan.criteria.metrics = {culprit.metric};
  Result result;
  bool has_begun = false;
  try {
    std::array<std::vector<std::string>, 2> words = {
        revisions_of(values[0], false, request.commit_of, members),
        revisions_of(values[1], true, request.commit_of, members)};
    if (seeks_fix) {
      std::swap(words[0], words[1]);
      std::swap(values[0], values[1]);
    }
    const Ends ends = resolve_ends(members, words[0], words[1]);
    vet_range(members, ends, request.range);
    has_begun = true;
    plan.tell(runs::redacted("The search goes on among the commits between " + pair + "."));
    Workspace& workspace = invocation.work_in(
        members, patches, {{"ULPGATE_GOOD_VALUE", values[0]}, {"ULPGATE_BAD_VALUE", values[1]}});
    result = bisect_commits({members, request.range, plan, workspace, invocation.prober()}, ends);
  } catch (const Error& error) {
    result.notes = {runs::redacted(
        fmt::format("The commits between {} were not searched: {}", pair, error.what()))};
    result.stop = has_begun ? Stop::stopped_working : Stop::finished;
    return result;
  }
  if (result.verdict == Verdict::no_regression) {
    result.notes = {runs::redacted(fmt::format(
        "The commits of {} do not differ in {}, so the cause is something else that these hold.",
        pair, name_of(culprit.metric)))};
  }
  for (Culprit& found : result.culprits) {
    found.inherit(culprit);
    found.value = culprit.subject.value;
  }
  invocation.follow_up(result, members);
  return result;
}

Result of_values(const Request& request) {
  const auto lone = [](const std::vector<std::string>& words) {
    return words.empty() ? "" : words.front();
  };
  Space space = space_of_values(request.values, lone(request.good), lone(request.bad));
  std::vector<std::string> facts = {"values", fs::current_path()};
  facts.insert(facts.end(), request.values.begin(), request.values.end());
  const bool goes_on =
      !request.repositories.empty() || request.commit_build || !request.commit_of.empty();
  Members members = goes_on ? open_members(request.repositories) : Members();
  const Patches patches = read_patches(request, members, facts);
  if (request.commit_build) {
    facts.push_back(*request.commit_build);
  }
  Invocation invocation(request, ".", facts);
  invocation.work_in_place();
  Outcome outcome = search(space, request.plan, invocation.prober());
  // Nobody has said which end is good, so the question may be which value is the first to work.
  if (outcome.stop == Stop::good_fails && request.good.empty() && request.bad.empty()) {
    space.seeks_fix = true;
    outcome = search(space, request.plan, invocation.prober());
  }
  Result result = conclude(space, outcome, request.plan.criteria);
  Result further;
  further.verdict = Verdict::found;
  std::erase_if(result.culprits, [&](const Culprit& culprit) {
    Result within =
        goes_on ? between_values(request, culprit, space.seeks_fix, members, patches, invocation)
                : Result();
    const bool has_culprits = !within.culprits.empty();
    absorb(std::move(within), "the commits up to " + short_id(culprit.label), further);
    return has_culprits;
  });
  invocation.work_in_place();
  invocation.follow_up(result, {});
  absorb(std::move(further), "", result);
  return invocation.finish(std::move(result));
}

Result of_configs(Request request) {
  const std::string good = request.good.front();
  const std::string bad = request.bad.front();
  const ConfigPair configs(good, bad);
  request.commands.config_name = "config" + Path(good).extension().string();
  Invocation invocation(request, ".",
                        {"configs", fs::current_path(), read_text(good), read_text(bad)});
  invocation.work_in_place();
  Result result = bisect_settings(configs, request.plan, invocation.prober());
  invocation.follow_up(result, {});
  return invocation.finish(std::move(result));
}

}  // namespace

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

#include "harness/bisect/run/probe_runner.h"

#include <fmt/format.h>
#include <re2/re2.h>

#include <algorithm>
#include <thread>
#include <utility>

#include "harness/base/error.h"
#include "harness/base/strings.h"
#include "harness/base/text.h"
#include "harness/bisect/early/cutoff.h"
#include "harness/bisect/run/interrupt.h"
#include "harness/bisect/run/logs.h"

namespace ulpgate::bisect {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

/// A probe that is cancelled, pre-empted or loses its machine is started again.
constexpr int max_attempts = 4;

bool has_result(const Path& probe) {
  return fs::exists(probe / result_file);
}

Error no_result(const Path& probe) {
  const Path log = probe / executor_log;
  return Error{fmt::format(
      "{} probes in a row ended with no result; the last is {}. {}\nWith Slurm, check the "
      "job's time limit, and that the nodes see the journal, the worktrees and ulpgate "
      "itself.",
      max_attempts, probe.string(), fs::exists(log) ? last_lines(read_text(log), 3) : "")};
}

bool ran_out_of_space(const Record& record) {
  static const RE2 words(R"((?i)No space left on device|Disk quota exceeded|\bE(NOSPC|DQUOT)\b)");
  const std::string crash = record.run.crash ? record.run.crash->message : "";
  return (!record.has_run() || record.ending.code != 0) &&
         RE2::PartialMatch(record.last_words + crash, words);
}

/// As a list, and as one regular expression. The kernel takes no variable of 128 KiB.
void name_benchmarks(const std::vector<std::string>& names, Job& job) {
  static const RE2 special(R"([\\.^$|?*+()\[\]{}])");
  const std::string list = join(names, std::identity(), "\n");
  if (list.empty() || list.size() > 50000) {
    return;
  }
  std::string pattern = list;
  RE2::GlobalReplace(&pattern, special, R"(\\\0)");
  job.variables["ULPGATE_BENCHMARKS"] = list;
  job.variables["ULPGATE_BENCHMARK_FILTER"] = "^(" + replaced(pattern, "\n", "|") + ")$";
}

/// Waits for probes, and cancels those that still run if it is left early.
class Batch {
 public:
  explicit Batch(Executor& executor) : executor_(executor) {}
  Batch(const Batch&) = delete;
  Batch& operator=(const Batch&) = delete;

  ~Batch() {
    for (const Path& probe : running_) {
      try {
        executor_.cancel(probe);
      } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the others still must go.
      }
    }
  }

  void add(const Path& probe) { running_.push_back(probe); }

  void wait() {
    for (auto pause = 1ms; !running_.empty() && !is_interrupted();
         pause = std::min(pause + 1ms, 200ms)) {
      std::this_thread::sleep_for(pause);
      std::erase_if(running_, [&](const Path& probe) { return !executor_.is_running(probe); });
    }
  }

 private:
  Executor& executor_;
  std::vector<Path> running_;
};

void await_earlier_invocation(const std::vector<Path>& probes) {
  for (const bool is_slurm : {false, true}) {
    std::vector<Path> open;
    std::ranges::copy_if(probes, std::back_inserter(open), [&](const Path& probe) {
      return !has_result(probe) && is_slurm_job(probe) == is_slurm;
    });
    if (!open.empty() && (!is_slurm || find_program("squeue"))) {
      const std::unique_ptr<Executor> executor = is_slurm ? slurm_executor({}) : local_executor();
      Batch batch(*executor);
      std::ranges::for_each(open, [&](const Path& probe) { batch.add(probe); });
      batch.wait();
    }
  }
}

}  // namespace

ProbeRunner::ProbeRunner(Journal& journal, Executor& executor, Commands commands,
                         const Path& folder)
    : journal_(journal),
      executor_(executor),
      commands_(std::move(commands)),
      scripts_(commands_.build + "\n" + commands_.run, folder, journal.folder() / "scripts.json") {
  await_earlier_invocation(journal.probes());
  if (!scripts_.edited().empty()) {
    std::ranges::for_each(journal.probes(), Journal::set_aside);
    fs::remove_all(journal.folder() / traces_folder);
  }
  scripts_.remember();
  for (const Path& probe : journal.probes()) {
    if (!has_result(probe)) {
      continue;
    }
    // A checkout may work now, and so may a run that is given more time.
    const JobResult result = read_result(probe);
    const bool has_more_time =
        commands_.timeout == 0 || commands_.timeout > read_job(probe).timeout;
    const bool is_too_short =
        (result.hit_timeout && has_more_time) ||
        (result.cut >= Cut::at_nan && !commands_.seeks_loss) ||
        (commands_.runs_whole && (result.cut == Cut::at_step || result.cut == Cut::at_nan));
    if (result.status != Status::not_checked_out && !result.had_full_disk && !is_too_short) {
      records_.push_back(record_of(probe));
    }
  }
  std::erase_if(records_, ran_out_of_space);
  // No later build shows that these failed by their commits' fault.
  for (; !records_.empty() && !records_.back().has_run(); records_.pop_back()) {
    Journal::set_aside(records_.back().folder);
  }
}

std::size_t ProbeRunner::width(bool is_timed) const {
  return is_timed && executor_.has_one_machine() && !commands_.may_share_machine ? 1
                                                                                 : commands_.jobs;
}

void ProbeRunner::use(Workspace& workspace, std::string build,
                      std::map<std::string, std::string> variables) {
  workspace_ = &workspace;
  commands_.build = std::move(build);
  variables_ = std::move(variables);
}

bool ProbeRunner::has_build(const Subject& subject) const {
  // A build may install outside its folder, as pip does. Then only the last one can be trusted.
  const bool is_last = last_built_ == subject && commands_.jobs == 1 && executor_.has_one_machine();
  return (workspace_->keeps_builds() || is_last) && workspace_->has_build(subject);
}

Record ProbeRunner::record_of(const Path& probe) const {
  Record record = read_record(probe, commands_.reading);
  if (commands_.seeks_loss && record.status == Status::timed_out && ends_in_nan(record.run)) {
    record.status = Status::ran;
    record.ending = {};
    record.cut = Cut::hung_at_nan;
  }
  return record;
}

void ProbeRunner::launch(const Subject& subject, const Path& probe, const std::string& run,
                         const ProbeOptions& options, bool has_company) {
  Job job{subject,
          journal_.invocation(),
          has_company,
          "",
          fs::current_path(),
          false,
          commands_.build,
          run,
          commands_.log,
          commands_.timeout,
          variables_};
  job.cutoff = options.cutoff;
  job.reading = commands_.reading;
  name_benchmarks(options.benchmarks, job);
  if (!commands_.config_name.empty()) {
    write_atomically(probe / commands_.config_name, subject.config);
    job.variables["ULPGATE_CONFIG"] = probe / commands_.config_name;
  } else if (subject.checkouts.empty()) {
    job.variables["ULPGATE_VALUE"] = subject.value;
  }
  const bool was_built = has_build(subject);
  try {
    if (workspace_->prepare(probe, job) && was_built) {
      job.build.clear();
    }
  } catch (const Error& error) {
    write_job(probe, job);
    write_atomically(probe / build_log, std::string(error.what()) + "\n");
    write_result(probe, {.status = Status::not_checked_out});
    return;
  }
  write_job(probe, job);
  executor_.start(probe, options.is_timed && !commands_.may_share_machine);
}

void ProbeRunner::run_within(const Subject& subject, const Path& probe,
                             const std::string& wrapper) {
  if (is_interrupted()) {
    return;
  }
  workspace_->start_round();
  Batch batch(executor_);
  launch(subject, probe, wrapper + " sh -c " + shell_quoted(commands_.run), {}, false);
  if (!has_result(probe) || executor_.has_one_machine()) {
    batch.add(probe);
  }
  batch.wait();
  last_built_.reset();
  scripts_.forget_outputs();
}

bool ProbeRunner::collect(const Subject& subject, const Path& probe) {
  last_built_.reset();
  if (!has_result(probe)) {
    return false;
  }
  Record record = record_of(probe);
  if (ran_out_of_space(record) || read_result(probe).had_full_disk) {
    Journal::set_aside(probe);
    throw Error(fmt::format(
        "a disk is full, so no commit is blamed: see {}. Free some space, or name another "
        "folder with --worktrees. Then run the same command to resume.\n{}",
        probe.string(), record.last_words));
  }
  last_built_ = record.has_run() ? std::optional(subject) : std::nullopt;
  if (record.has_run()) {
    workspace_->note_built(probe);
  }
  records_.push_back(std::move(record));
  return true;
}

bool ProbeRunner::measure(const std::vector<Subject>& subjects, const ProbeOptions& options) {
  const bool has_company = executor_.has_one_machine()
                               ? subjects.size() > 1
                               : !options.is_timed || commands_.may_share_machine;
  std::vector<Subject> wanted = subjects;
  for (int attempt = 1; !wanted.empty() && !is_interrupted(); ++attempt) {
    workspace_->start_round();
    std::vector<std::pair<Subject, Path>> probes;
    {
      Batch batch(executor_);
      for (const Subject& subject : std::exchange(wanted, {})) {
        const Path& probe = probes.emplace_back(subject, journal_.new_probe()).second;
        launch(subject, probe, commands_.run, options, has_company);
        if (!has_result(probe) || executor_.has_one_machine()) {
          batch.add(probe);
        }
      }
      batch.wait();
    }
    scripts_.forget_outputs();
    for (const auto& [subject, probe] : probes) {
      if (collect(subject, probe)) {
        continue;
      }
      if (attempt < max_attempts || is_interrupted()) {
        wanted.push_back(subject);
      } else {
        throw no_result(probe);
      }
    }
  }
  return wanted.empty();
}

}  // namespace ulpgate::bisect

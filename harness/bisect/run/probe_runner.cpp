#include "harness/bisect/run/probe_runner.h"

#include <fmt/format.h>
#include <re2/re2.h>

#include <algorithm>
#include <thread>
#include <utility>

#include "harness/base/error.h"
#include "harness/base/text.h"
#include "harness/bisect/run/interrupt.h"

namespace ulpgate::bisect {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

/// A probe that is cancelled, pre-empted or loses its machine is started again.
constexpr int max_attempts = 4;
/// Besides those in use: for the good end, and for the commit on the other side of a culprit.
constexpr std::size_t spare_worktrees = 2;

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
      scripts_(commands_.build + "\n" + commands_.run, folder, journal.folder() / "scripts.json"),
      slots_(commands_.jobs + spare_worktrees) {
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
    if (result.status != Status::not_checked_out && !result.had_full_disk &&
        !(result.hit_timeout && has_more_time)) {
      records_.push_back(read_record(probe, commands_.reading));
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

/// The free one that holds the subject, or else the one that has been idle longest.
std::size_t ProbeRunner::slot_for(const Subject& subject) {
  const auto best = std::ranges::min_element(slots_, {}, [&](const Slot& slot) {
    return std::tuple(slot.last_round == round_, slot.subject != subject, slot.last_round);
  });
  best->last_round = round_;
  return static_cast<std::size_t>(best - slots_.begin());
}

void ProbeRunner::launch(const Subject& subject, const Path& probe, const std::string& run,
                         bool is_timed, bool has_company) {
  Job job{subject,
          journal_.invocation(),
          has_company,
          "",
          fs::current_path(),
          false,
          commands_.build,
          run,
          commands_.log,
          commands_.timeout};
  bool is_in_place = true;
  if (worktrees_ != nullptr) {
    const std::size_t number = slot_for(subject);
    Slot& slot = slots_[number];
    job.directory = worktrees_->folder(number);
    job.is_private = job.log.is_relative() && !job.log.lexically_normal().string().starts_with(".");
    job.cleans_up = !worktrees_->is_incremental();
    job.variables["ULPGATE_COMMIT"] = subject.commit;
    is_in_place = slot.subject == subject;
    try {
      slot.subject.reset();
      job.remark = slot.remark = is_in_place ? slot.remark : worktrees_->check_out(number, subject);
      slot.subject = subject;
    } catch (const Error& error) {
      write_job(probe, job);
      write_atomically(probe / build_log, std::string(error.what()) + "\n");
      write_result(probe, {.status = Status::not_checked_out});
      return;
    }
  } else if (commands_.config_name.empty()) {
    job.variables["ULPGATE_VALUE"] = subject.value;
  } else {
    write_atomically(probe / commands_.config_name, subject.config);
    job.variables["ULPGATE_CONFIG"] = probe / commands_.config_name;
  }
  // A build may install outside its folder, as pip does, so only the last one can be trusted.
  if (is_in_place && last_built_ == subject && commands_.jobs == 1 && executor_.has_one_machine()) {
    job.build.clear();
  }
  write_job(probe, job);
  executor_.start(probe, is_timed && !commands_.may_share_machine);
}

void ProbeRunner::run_within(const Subject& subject, const Path& probe,
                             const std::string& wrapper) {
  if (is_interrupted()) {
    return;
  }
  ++round_;
  Batch batch(executor_);
  launch(subject, probe, wrapper + " sh -c " + shell_quoted(commands_.run), false, false);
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
    // It may have left a checkpoint behind.
    for (Slot& slot : slots_) {
      slot.subject = slot.subject == subject ? std::nullopt : slot.subject;
    }
    return false;
  }
  Record record = read_record(probe, commands_.reading);
  if (ran_out_of_space(record) || read_result(probe).had_full_disk) {
    Journal::set_aside(probe);
    throw Error(fmt::format(
        "a disk is full, so no commit is blamed: see {}. Free some space, or name another "
        "folder with --worktrees. Then run the same command to resume.\n{}",
        probe.string(), record.last_words));
  }
  last_built_ = record.has_run() ? std::optional(subject) : std::nullopt;
  records_.push_back(std::move(record));
  return true;
}

bool ProbeRunner::measure(const std::vector<Subject>& subjects, bool is_timed) {
  const bool has_company =
      executor_.has_one_machine() ? subjects.size() > 1 : !is_timed || commands_.may_share_machine;
  std::vector<Subject> wanted = subjects;
  for (int attempt = 1; !wanted.empty() && !is_interrupted(); ++attempt) {
    ++round_;
    std::vector<std::pair<Subject, Path>> probes;
    {
      Batch batch(executor_);
      for (const Subject& subject : std::exchange(wanted, {})) {
        const Path& probe = probes.emplace_back(subject, journal_.new_probe()).second;
        launch(subject, probe, commands_.run, is_timed, has_company);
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

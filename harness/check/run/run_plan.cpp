#include "harness/check/run/run_plan.h"

#include <fmt/format.h>

#include <algorithm>
#include <condition_variable>

#include "harness/base/parallel.h"
#include "harness/base/text.h"
#include "harness/check/run/reference_gpu.h"

namespace ulpgate {
namespace {

class PlanRunner {
 public:
  PlanRunner(const std::vector<Job>& jobs, const std::vector<Launcher*>& launchers,
             const CheckOptions& checks, const RunOptions& options, Results& results)
      : jobs_(jobs), launchers_(launchers), checks_(checks), options_(options), results_(results) {}

  void run() {
    const Shard& shard = results_.report.shard;
    GpuChoice gpu{.shares_thread = results_.is_from_python};
    for (const Launcher* launcher : launchers_) {
      gpu.ordinal =
          launcher->target().device() == "cuda" ? launcher->target().ordinal : gpu.ordinal;
    }
    device_ = choose_reference_device(gpu);
    std::vector<std::size_t> numbers;
    double bytes = 0;
    for (std::size_t number = shard.number - 1; number < jobs_.size(); number += shard.count) {
      const Job& job = jobs_[numbers.emplace_back(number)];
      expected_ += job.kernels.size() * (job.only_target ? 1 : launchers_.size());
      bytes = std::max(bytes, working_bytes(*job.op, job.sizes));
    }
    unfinished_ = {numbers.begin(), numbers.end()};
    threaded_for(
        numbers.size(), options_.is_serial ? 1 : problems_at_once(bytes), [&](std::size_t i) {
          const auto finish = [this](const std::size_t* number) {
            const std::scoped_lock lock(mutex_);
            unfinished_.erase(*number);
            has_finished_.notify_all();
          };
          const std::unique_ptr<const std::size_t, decltype(finish)> running(&numbers[i], finish);
          run_job(*running);
        });
    for (auto& [place, result] : finished_) {
      results_.cases.push_back(std::move(result));
    }
    if (!breakdown_.what.empty()) {
      breakdown_.what =
          counted(std::ssize(jobs_) - std::ssize(finished_), "case") + breakdown_.what;
      results_.report.leave_unchecked(breakdown_);
    }
  }

 private:
  void run_job(std::size_t number) {
    const Job& job = jobs_[number];
    std::optional<Problem> problem;
    std::optional<FormulaReference> reference;
    for (const Kernel* kernel : job.kernels) {
      for (std::size_t place = launchers_.size(); place-- > 0;) {
        Launcher& launcher = *launchers_[place];
        const Task task{job, number, *kernel, launcher.target()};
        if (job.only_target.value_or(place) != place || !launcher.breakdown().empty()) {
          continue;
        }
        if (options_.skips && options_.skips(task)) {
          count_done();
          continue;
        }
        if (!problem || !reference) {
          reference.emplace(problem.emplace(job.make()), job.rule, checks_.budget_cache,
                            device_.get());
        }
        Checker checker(checks_, *kernel, launcher, job.rule, *problem, *reference);
        const std::string note = checker.check(job.name, job.is_plain(), [&]() -> FailureHistory& {
          return history_for(task, place);
        });
        checker.result.job = number;
        checker.result.file = job.file;
        if (options_.after_check) {
          options_.after_check(task, *problem, checker);
        }
        count_done();
        keep(task, place, std::move(checker.result), note);
      }
    }
  }

  /// Waits for all earlier jobs, so that the report does not depend on which thread is faster.
  FailureHistory& history_for(const Task& task, std::size_t place) {
    std::unique_lock lock(mutex_);
    has_finished_.wait(lock, [&] { return *unfinished_.begin() == task.job_number; });
    return histories_[{&task.kernel, task.job.dtype, place}];
  }

  /// `place` is the launcher's, and `note` says why a failure was not saved.
  void keep(const Task& task, std::size_t place, CaseResult result, const std::string& note) {
    const Job& job = task.job;
    const std::scoped_lock lock(mutex_);
    if (!note.empty() && !std::exchange(has_failed_to_save_, true)) {
      results_.report.note(note);
    }
    if (const std::string why = launchers_[place]->breakdown();
        !why.empty() && task.job_number + 1 < jobs_.size()) {
      breakdown_ = {fmt::format(" after {} in {}", job.name, name_of(job.dtype)), why};
    }
    finished_[{find_op(job.op->name), &task.kernel, job.dtype, place, task.job_number}] =
        std::move(result);
  }

  void count_done() {
    const std::scoped_lock lock(mutex_);
    if (options_.progress) {
      options_.progress(++done_, expected_);
    }
  }

  const std::vector<Job>& jobs_;
  const std::vector<Launcher*>& launchers_;
  const CheckOptions& checks_;
  const RunOptions& options_;
  std::size_t expected_ = 0;
  std::unique_ptr<ReferenceDevice> device_;

  std::mutex mutex_;
  std::condition_variable has_finished_;
  std::set<std::size_t> unfinished_;  ///< jobs
  std::map<std::tuple<const Kernel*, Format, std::size_t>, FailureHistory> histories_;
  Results& results_;
  /// By the op, the kernel, the dtype, the launcher and the job.
  std::map<std::tuple<const Op*, const Kernel*, Format, std::size_t, std::size_t>, CaseResult>
      finished_;
  std::size_t done_ = 0;
  bool has_failed_to_save_ = false;
  Omission breakdown_;
};

}  // namespace

void run_plan(const std::vector<Job>& jobs, const std::vector<Launcher*>& launchers,
              const CheckOptions& checks, const RunOptions& options, Results& results) {
  for (const Launcher* launcher : launchers) {
    const Target& target = launcher->target();
    results.report.devices.push_back({std::string(target.device()), target.arch, target.gpu_name});
  }
  PlanRunner(jobs, launchers, checks, options, results).run();
}

void require_batches(const std::vector<Job>& jobs, const CheckOptions& checks, Results& results) {
  std::set<std::string> batched;
  for (const Job& job : jobs) {
    for (const Kernel* kernel : job.kernels) {
      if (sizes_alone(*job.op, job.sizes, kernel->info)) {
        batched.insert(kernel->info.name);
      }
    }
  }
  for (CaseResult& result : results.cases) {
    if (checks.required.contains(Property::batch_invariant) && !batched.contains(result.kernel)) {
      result.objections.push_back(
          {Verdict::inconclusive, "no case has a batch of which a part could run alone"});
    }
  }
}

}  // namespace ulpgate

// Takes each job of a plan through the Checker, for each of its kernels and on each launcher.
#pragma once

#include "harness/check/plan/plan.h"
#include "harness/check/run/checker.h"

namespace ulpgate {

/// Told, from one thread at a time, how many of all the results there are.
using Progress = std::function<void(std::size_t done, std::size_t all)>;

/// One kernel, on one job and one target.
struct Task {
  const Job& job;
  std::size_t job_number;
  const Kernel& kernel;
  const Target& target;
};

/// How a plan is run. Modes such as `golden` and `bench` step in here, from several threads.
struct RunOptions {
  Progress progress{};
  bool is_serial = false;  ///< all launches are on the calling thread
  std::function<bool(const Task&)> skips{};
  /// It may add to the Checker's result. A job's targets come from the last to the first.
  std::function<void(const Task&, const Problem&, Checker&)> after_check{};
};

/// Runs the jobs of the results' shard. Their cases come by kernel, then dtype, target and job.
void run_plan(const std::vector<Job>& jobs, const std::vector<Launcher*>& launchers,
              const CheckOptions& checks, const RunOptions& options, Results& results);

/// A case cannot pass if its kernel must be batch-invariant, and no job has a batch to show that.
void require_batches(const std::vector<Job>& jobs, const CheckOptions& checks, Results& results);

}  // namespace ulpgate

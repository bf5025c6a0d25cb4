#include "harness/modes/selftest.h"

#include <algorithm>

namespace ulpgate {
namespace {

/// Empty if the target can run it. A kernel's name says what it needs, after its op's.
std::string why_not_run(const Kernel& kernel, const Target& target) {
  const bool is_async = kernel.info.name.starts_with(kernel.info.op + "_async_");
  const bool needs_hopper = is_async || kernel.info.name.starts_with(kernel.info.op + "_hopper_");
  if (needs_hopper && build_target(kernel, target.arch) != "sm_90a") {
    return "they need sm_90a";
  }
  return is_async && !target.simulated ? "on a GPU they may pass or hang" : "";
}

std::vector<NotRun> find_not_run(const std::vector<Kernel>& kernels,
                                 const std::vector<Target>& targets) {
  std::vector<NotRun> all;
  for (const Target& target : targets) {
    std::map<std::string, std::vector<std::string>> by_reason;
    for (const Kernel& kernel : kernels) {
      if (const std::string reason = why_not_run(kernel, target); !reason.empty()) {
        by_reason[reason].push_back(kernel.info.name);
      }
    }
    for (const auto& [reason, names] : by_reason) {
      all.push_back({std::string(target.device()), target.arch, reason, names});
    }
  }
  return all;
}

bool is_listed(const std::vector<NotRun>& not_run, const Task& task) {
  return std::ranges::any_of(not_run, [&](const NotRun& each) {
    return each.arch == task.target.arch &&
           std::ranges::count(each.kernels, task.kernel.info.name) > 0;
  });
}

}  // namespace

Verdict verdict_of(const std::vector<SelftestResult>& catches) {
  Coverage coverage;
  for (const SelftestResult& each : catches) {
    coverage.add(each.is_right() ? Verdict::pass : Verdict::fail);
  }
  return verdict_of(coverage);
}

Selftest run_selftest(const DeviceChoice& devices, const std::vector<const Op*>& ops,
                      const Progress& progress) {
  Pipeline pipeline({.devices = devices, .nvcc_flags = {}, .plan = {}, .shard = {}, .checks = {}});
  pipeline.request.checks.required = {Property::deterministic, Property::batch_invariant};
  pipeline.request.checks.failures.reset();
  pipeline.kernels =
      built_in_kernels(ops, /*are_faulty=*/true, pipeline.devices, pipeline.scratch.path());
  // A kernel's fault is in its backward pass if it has one.
  for (const bool is_backward : {false, true}) {
    const auto is_other = [&](const Kernel* kernel) {
      return kernel->info.declares(backward_feature) != is_backward;
    };
    if (std::ranges::all_of(pipeline.kernels, is_other, [](const Kernel& each) { return &each; })) {
      continue;
    }
    PlanRequest request;
    request.suite.backward = is_backward;
    // A survey of all the ops would leave out cases that a fault needs.
    for (const Kernel& kernel : pipeline.kernels) {
      const Op* op = find_op(kernel.info.op);
      if (!is_other(&kernel) && std::ranges::count(request.ops, op) == 0) {
        request.ops.push_back(op);
      }
    }
    for (Job& job : plan_jobs(request, pipeline.kernels, pipeline.results.report.notes)) {
      std::erase_if(job.kernels, is_other);
      pipeline.jobs.push_back(std::move(job));
    }
  }
  const std::vector<NotRun> not_run = find_not_run(pipeline.kernels, pipeline.targets);
  std::mutex mutex;
  std::map<std::pair<std::string, std::string>, std::size_t> first_failures;  // by kernel and arch
  const auto comes_after_failure = [&](const std::string& kernel, const std::string& arch,
                                       std::size_t job) {
    const std::scoped_lock lock(mutex);
    const auto first = first_failures.find({kernel, arch});
    return first != first_failures.end() && first->second < job;
  };
  const auto skips = [&](const Task& task) {
    return is_listed(not_run, task) ||
           comes_after_failure(task.kernel.info.name, task.target.arch, task.job_number);
  };
  const auto note_failure = [&](const Task& task, const Problem&, Checker& checker) {
    const std::scoped_lock lock(mutex);
    if (checker.result.verdict() == Verdict::fail) {
      std::size_t& first =
          first_failures.try_emplace({task.kernel.info.name, task.target.arch}, task.job_number)
              .first->second;
      first = std::min(first, task.job_number);
    }
  };
  std::vector<SelftestResult> catches;
  for (CaseResult& result :
       pipeline.run({progress, /*is_serial=*/false, skips, note_failure}).cases) {
    if (comes_after_failure(result.kernel, result.arch, result.job)) {
      continue;  // it was under way already, and the report must not depend on that
    }
    const auto known = std::ranges::find_if(catches, [&](const SelftestResult& each) {
      return each.result.kernel == result.kernel && each.result.arch == result.arch;
    });
    if (known == catches.end()) {
      catches.push_back({result.kernel.ends_with("_control"), std::move(result)});
    } else if (result.verdict() > known->result.verdict()) {
      known->result = std::move(result);
    }
  }
  return {std::move(catches), not_run};
}

}  // namespace ulpgate

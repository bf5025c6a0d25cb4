// The program's check, stage by stage: devices, kernels, jobs, results.
#pragma once

#include "harness/check/kernels/targets.h"
#include "harness/check/run/run_plan.h"

namespace ulpgate {

struct CheckRequest {
  DeviceChoice devices;
  Command nvcc_flags;
  PlanRequest plan;
  Shard shard;
  CheckOptions checks;
};

/// A mode calls the stages in order, and may change what one gives before the next takes it.
struct Pipeline {
  /// Opens the devices.
  explicit Pipeline(CheckRequest given);
  void load_kernels(bool with_lines = true);
  void plan();
  Results run(const RunOptions& options);

  CheckRequest request;
  TemporaryFolder scratch;
  std::vector<Target> targets;
  std::deque<Device> devices;
  std::vector<Kernel> kernels;
  std::vector<Job> jobs;
  Results results;
};

/// All the stages.
Results run_check(const CheckRequest& request, const RunOptions& options);

}  // namespace ulpgate

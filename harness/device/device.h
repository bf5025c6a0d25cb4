// The parent's side of a device. The parent never loads a CUDA runtime: the two runtimes share a
// soname, and a fault poisons a CUDA context. A worker process does, and is started again after
// each failure.
#pragma once

#include <chrono>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "harness/base/process.h"
#include "harness/device/protocol.h"

namespace ulpgate {

struct SimSettings {
  bool reverse_warps = false;
  std::uint64_t approx_seed = 0;
};

/// Where kernels run.
struct Target {
  bool simulated = true;
  std::string arch;
  std::string gpu_name{};
  int ordinal = 0;
  SimSettings sim{};

  [[nodiscard]] std::string_view device() const { return simulated ? "sim" : "cuda"; }
};

struct GpuSurvey {
  std::vector<Gpu> gpus;
  std::string why_none;
};

/// Asks NVIDIA's runtime, in a worker. It is safe on a machine with no driver.
GpuSurvey find_gpus();

using Seconds = std::chrono::duration<double>;

/// Calls from several threads take turns.
class Device {
 public:
  explicit Device(Target target) : target_(std::move(target)) {}

  [[nodiscard]] const Target& target() const { return target_; }

  /// Throws an Error for a library that cannot be used on this device.
  std::vector<KernelInfo> describe(const Path& library);

  /// A kernel that crashes, hangs or breaks a guard gives a failure. What is not the kernel's
  /// fault, such as an instruction that the simulator lacks, throws an Error. So does a lack of
  /// memory, unless the gaps between strides may be its cause.
  Reply run(const RunKernel& request, Seconds time_limit);

  class Worker;

 private:
  Reply ask(const Request& request, Seconds time_limit);

  Target target_;
  std::mutex mutex_;
  std::shared_ptr<Worker> worker_;
};

}  // namespace ulpgate

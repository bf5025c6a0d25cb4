// The parent's side of a device. The parent never runs a kernel under test: the two runtimes share
// a soname, and a fault poisons a CUDA context. A worker process does, and is started again after
// each failure.
#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "harness/base/process.h"
#include "harness/device/launcher.h"

namespace ulpgate {

struct GpuSurvey {
  std::vector<Gpu> gpus;
  std::string why_none;
};

/// Asks NVIDIA's runtime, in a worker. It is safe on a machine with no driver.
GpuSurvey find_gpus();

/// Calls from several threads take turns.
class Device final : public Launcher {
 public:
  using Launcher::Launcher;

  /// Throws an Error for a library that cannot be used on this device.
  std::vector<KernelInfo> describe(const Path& library);
  Reply run(const RunKernel& request, Seconds time_limit) override;

  class Worker;

 private:
  Reply ask(const Request& request, Seconds time_limit);

  std::mutex mutex_;
  std::shared_ptr<Worker> worker_;
};

/// Where its CUDA runtime may be, and how to set that up.
OpenRuntime runtime_for(const Target& target);

/// Where pip puts NVIDIA's runtime and compiler, if it has installed this program: beside it.
Path cuda_from_pip();

}  // namespace ulpgate

// Whatever runs a kernel on tensors: a device, or a callable in this process.
#pragma once

#include <chrono>

#include "harness/device/protocol.h"
#include "harness/ptx/options.h"

namespace ulpgate {

/// Where kernels run.
struct Target {
  bool simulated = true;
  std::string arch;
  std::string gpu_name{};
  int ordinal = 0;
  ptx::Options sim{};          ///< but for its arch
  std::string other_device{};  ///< such as "cpu", where a Python callable runs on neither

  [[nodiscard]] std::string_view device() const {
    const std::string_view own = simulated ? "sim" : "cuda";
    return other_device.empty() ? own : other_device;
  }
};

using Seconds = std::chrono::duration<double>;

class Launcher {
 public:
  explicit Launcher(Target target) : target_(std::move(target)) {}
  Launcher(const Launcher&) = delete;
  Launcher& operator=(const Launcher&) = delete;
  virtual ~Launcher() = default;

  [[nodiscard]] const Target& target() const { return target_; }

  /// A kernel that crashes, hangs or breaks a guard gives a failure, and one that is only slow, or
  /// is killed from outside, a doubt. What is not the kernel's fault, such as an instruction that
  /// the simulator lacks, throws an Error. So does a lack of memory, unless the gaps between
  /// strides may be its cause.
  virtual Reply run(const RunKernel& request, Seconds time_limit) = 0;

  /// Why it can run nothing more, if it cannot.
  [[nodiscard]] virtual std::string breakdown() const { return ""; }

 private:
  Target target_;
};

}  // namespace ulpgate

// Loads the CUDA backend into this process. A kernel under test never runs in the program's own.
#pragma once

#include "harness/device/launcher.h"
#include "harness/verdict/reference_device.h"

namespace ulpgate {

/// "auto", "cpu", "cuda" or "sim". The last two take small problems too.
inline constexpr const char* reference_device_variable = "ULPGATE_REFERENCE_DEVICE";

struct GpuChoice {
  std::optional<int> ordinal{};  ///< of the GPU that the kernel ran on, if it ran on one
  void* stream = nullptr;
  bool shares_thread = false;  ///< with a framework that uses CUDA
};

/// Where references run, as that variable says. Null for the CPU.
std::unique_ptr<ReferenceDevice> choose_reference_device(const GpuChoice& choice);

/// `blas` names cuBLAS's library, or is empty. Throws a BackendError.
std::unique_ptr<Backend> open_cuda_backend(bool is_simulated, const GpuChoice& choice,
                                           const std::string& blas);

}  // namespace ulpgate

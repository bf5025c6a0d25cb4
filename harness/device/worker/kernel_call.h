#pragma once

#include "harness/device/worker/kernel_library.h"

namespace ulpgate {

/// Runs the kernel once on guarded buffers, and returns its outputs.
/// Throws a KernelFailure if it faults, writes out of bounds or changes an input.
std::vector<NamedTensor> call_kernel(const Runtime& runtime, const LoadedKernel& kernel,
                                     const RunKernel& request);

}  // namespace ulpgate

#pragma once

#include "harness/device/worker/kernel_library.h"

namespace ulpgate {

/// Runs the kernel on guarded buffers. The outputs are those of its first launch.
/// Throws a KernelFailure if it faults, writes out of bounds or changes an input.
Reply call_kernel(const Runtime& runtime, const LoadedKernel& kernel, const RunKernel& request);

}  // namespace ulpgate

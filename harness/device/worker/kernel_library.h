// Reading a library's declarations through the C interface.
#pragma once

#include <ulpgate/kernel.h>

#include <string>
#include <vector>

#include "harness/device/kernel_info.h"
#include "harness/device/worker/runtime.h"

namespace ulpgate {

struct LoadedKernel {
  KernelInfo info;
  UlpgateKernel entry;
};

/// Throws an Error, with the remedy, for a library that cannot be used with this runtime.
std::vector<LoadedKernel> load_kernels(const Runtime& runtime, const std::string& path);

}  // namespace ulpgate

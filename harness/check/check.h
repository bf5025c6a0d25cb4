// kernels x dtypes x archs x cases -> device -> verdict.
#pragma once

#include "harness/check/plan.h"
#include "harness/check/result.h"

namespace ulpgate {

/// Told, from one thread at a time, how many of all the results there are.
using Progress = std::function<void(std::size_t done, std::size_t all)>;

/// The results come by kernel, then dtype, target and case.
Results run_check(const CheckRequest& request, const Progress& progress = {});

}  // namespace ulpgate

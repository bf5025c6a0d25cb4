// kernels x dtypes x archs x cases -> device -> verdict.
#pragma once

#include "harness/check/plan/plan.h"
#include "harness/check/result.h"

namespace ulpgate {

/// Told, from one thread at a time, how many of all the results there are.
using Progress = std::function<void(std::size_t done, std::size_t all)>;

/// The results come by kernel, then dtype, target and case.
Results run_check(const CheckRequest& request, const Progress& progress = {});

/// Measures the kernels that pass: on the whole stress suite unless `is_quick`, and on the case
/// that is measured. The results hold the measured cases, and any others that did not pass.
Results run_bench(CheckRequest request, bool is_quick, const Progress& progress = {});

}  // namespace ulpgate

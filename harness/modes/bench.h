#pragma once

#include "harness/check/pipeline.h"

namespace ulpgate {

/// Measures the kernels that pass: on the whole stress suite unless `is_quick`, and on the case
/// that is measured. The results hold the measured cases, and any others that did not pass.
Results run_bench(CheckRequest request, bool is_quick, const Progress& progress = {});

}  // namespace ulpgate

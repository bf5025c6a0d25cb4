// The reports of Google Benchmark, nvbench, pytest-benchmark, hyperfine and `ulpgate bench`.
#pragma once

#include "harness/runs/read/json_numbers.h"
#include "harness/runs/run.h"

namespace ulpgate::runs {

bool is_benchmark_report(const Json& document);

/// Rows with no positive time are left out. It throws the JSON library's exceptions.
Run read_benchmark_report(const Json& document);

}  // namespace ulpgate::runs

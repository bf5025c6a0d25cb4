// What two runs leave uncompared. `same` needs the whole of each.
#pragma once

#include "harness/results/coverage.h"
#include "harness/runs/run.h"

namespace ulpgate::runs {

/// Whether `run` lacks a step at its end that it would have logged, had it run as long as `other`.
bool ends_before(const Run& run, const Run& other);

/// The steps, series and benchmarks that one run has and the other lacks, and what either log says
/// that it lacks itself.
std::vector<Omission> omissions_between(const Run& baseline, const Run& candidate);

/// The error of a benchmark that the baseline times, or a traceback that explains an early end.
std::optional<Crash> crash_against(const Run& baseline, const Run& candidate);

/// Leaves out all that comes after `step`.
void cut_after(Step step, Run& run);

}  // namespace ulpgate::runs

// `golden verify` expects to cover all that was recorded, whatever options recorded it.
#pragma once

#include "harness/check/plan/plan.h"

namespace ulpgate {

/// Adds a job for each recorded case of the planned kernels and dtypes that `jobs` lacks. One that
/// cannot be made again is not checked.
void add_recorded_cases(const CheckRequest& request, const Path& folder, std::vector<Job>& jobs,
                        Results& results);

/// Files of the results' targets that no job would open are not checked.
void note_orphaned_goldens(const Path& folder, const std::vector<Job>& jobs, Results& results);

}  // namespace ulpgate

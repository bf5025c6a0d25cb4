// `golden verify` expects to cover all that was recorded, whatever options recorded it.
#pragma once

#include "harness/check/pipeline.h"

namespace ulpgate {

/// Adds a job for each recorded case of the planned kernels and dtypes that the plan lacks. One
/// that cannot be made again is not checked.
void add_recorded_cases(const Path& folder, Pipeline& pipeline);

/// Files of the targets that no job would open are not checked.
void note_orphaned_goldens(const Path& folder, Pipeline& pipeline);

}  // namespace ulpgate

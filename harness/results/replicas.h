#pragma once

#include "harness/results/report.h"

namespace ulpgate {

/// Of the merged audits of several ranks. Ranks that have the same weights before an update must
/// have the same after it. Adds a failing case for each module whose weights have parted.
void compare_replicas(Report& report);

}  // namespace ulpgate

// Bisects repositories that move together.
#pragma once

#include "harness/bisect/result.h"
#include "harness/bisect/stack/timeline.h"

namespace ulpgate::bisect {

Result bisect_timeline(const Timeline& timeline, Plan plan, Prober& prober);

}  // namespace ulpgate::bisect

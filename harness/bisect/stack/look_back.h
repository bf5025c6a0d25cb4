// --good auto: goes back from the bad end, twice as far each time, until a run is better.
#pragma once

#include "harness/bisect/result.h"
#include "harness/bisect/stack/timeline.h"

namespace ulpgate::bisect {

/// `bisect_from` is given a state that may be a good end.
Result look_back(const Timeline& history, const Plan& plan, Prober& prober,
                 const std::function<Result(const State&)>& bisect_from);

}  // namespace ulpgate::bisect

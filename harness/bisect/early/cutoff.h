// Ending a run before its own end.
#pragma once

#include "harness/bisect/record.h"

namespace ulpgate::bisect {

/// Whether a run ends once it has logged the first `count` points of `progress`.
Cut cut_for(const runs::Curve& progress, std::size_t count, const Cutoff& cutoff);

bool ends_in_nan(const runs::Run& run);

/// What the record would be, had its run been ended at `step`. One that never got there is as it
/// was.
Record first_steps_of(const Record& record, runs::Step step);

}  // namespace ulpgate::bisect

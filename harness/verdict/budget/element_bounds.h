// Holds every element of a large output to a bound of its own, with as few replays as that takes.
//
// An element's bound is half an ULP, and some number of its standard deviations. A few noisy
// replays give a low estimate of that, and most elements of a correct output are within even this.
// Only the rows of the others are replayed again.
#pragma once

#include "harness/verdict/budget/replay_source.h"

namespace ulpgate {

/// The rows, apart from `covered`, with an element that only the full budget could clear.
Rows rows_beyond_estimates(const ReplaySource& source, const Screening& screening,
                           const Rows& covered, const Tensor& out);

}  // namespace ulpgate

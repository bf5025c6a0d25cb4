// What a column of scores says, taken to the host in a thirty-second of its bytes.
#pragma once

#include "harness/verdict/problem/slicer.h"

namespace ulpgate {

/// The rows of `block` whose score is above `limit`, or NaN.
Rows rows_above(const Rows& block, const Array& scores, double limit);

/// The score and the row of the worst in each 32 rows. No score is negative.
std::vector<std::pair<double, Index>> worst_of_runs(const Rows& block, const Array& scores);

}  // namespace ulpgate

// Smaller problems, cut from a corner of a larger one.
#pragma once

#include "harness/verdict/problem/problem.h"

namespace ulpgate {

/// The corner that has these smaller sizes: the first places of each dimension, or else the last.
/// Fewer sequences have just their own rows. Nothing if that is no valid problem.
std::optional<Problem> cropped(Problem problem, const Sizes& sizes, bool keeps_last = false);
Tensor cropped(const Tensor& tensor, const Shape& shape, bool keeps_last);

/// Without the rows past the last sequence, which kernels leave unwritten.
Sizes used_sizes(const Problem& problem);

/// The sizes of one member of the batch: one row, or one group of rows.
Sizes one_of_batch(const Op& op, Sizes sizes);

}  // namespace ulpgate

// For large tensors: the reference and one noisy replay of every row, to find the rows that
// deserve the full budget.
#pragma once

#include <vector>

#include "harness/verdict/problem/slicer.h"

namespace ulpgate {

struct Screening {
  Array reference;
  std::vector<double> row_noise;  ///< the RMS error of a correct kernel, by row
  std::vector<float> errors;  ///< of each element in the noisy replay; none if rows need no more

  Screening() = default;
  Screening(Index rows, Index cols)
      : row_noise(static_cast<std::size_t>(rows)), errors(static_cast<std::size_t>(rows * cols)) {}

  /// From a row's noisy replay, and the last rounding to `format`. Threads may set other rows.
  void set_noise(Index row, std::span<const double> noisy, std::span<const double> exact,
                 const Layout& format);
};

Screening screen(const Slicer& slicer, const Points& allowed);

/// The rows of `out` that are furthest off, by each of several measures.
Rows suspect_rows(const Screening& screening, const Tensor& out);

/// The rows that every output gets the full budget on: all of them, unless there are too many.
struct RowSample {
  Rows random;  ///< the overall tests use these alone, since the others are not typical
  Rows edges;   ///< the first and last rows of the tensor and of its outer groups
};

/// `width` is the work of one row, in elements, and `group` the rows of one group.
RowSample sample_rows(Index rows, Index width, Index group);

}  // namespace ulpgate

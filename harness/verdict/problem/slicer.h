// The blocks of rows in which a problem is worked.
#pragma once

#include <functional>
#include <vector>

#include "harness/verdict/problem/problem.h"

namespace ulpgate {

/// Rows of the output, in rising order.
using Rows = std::vector<Index>;

/// Hands a problem to its op's formula a block of rows at a time.
class Slicer {
 public:
  explicit Slicer(Problem problem);

  [[nodiscard]] const Problem& problem() const { return problem_; }
  [[nodiscard]] Index rows() const { return rows_; }
  [[nodiscard]] Index cols() const { return cols_; }
  [[nodiscard]] Index group_rows() const { return group_rows_; }
  /// The longest row that the formula handles on the way to one row of the output.
  [[nodiscard]] Index width() const { return width_; }
  [[nodiscard]] Rows all_rows() const;

  /// Cuts `rows` into blocks that fit the cache and keep to one group.
  [[nodiscard]] std::vector<Rows> blocks(const Rows& rows) const;
  [[nodiscard]] Slice slice(const Rows& block) const;

  /// Calls `work` on all cores, until every row has been in one slice, and gathers what it returns.
  /// The slices are trimmed, so a formula with a mistake must not be run on them.
  Array sweep(const std::function<Array(const Slice&, Index first_row)>& work) const;

 private:
  /// With no rows yet.
  [[nodiscard]] Slice slice_of_group(Index group) const;
  [[nodiscard]] Slice with_rows(Slice group, const Rows& block) const;

  Problem problem_;
  Index rows_ = 1;
  Index cols_ = 1;
  Index group_rows_ = 1;
  Index width_ = 1;
  Index block_rows_ = 1;
  std::map<std::string, Array, std::less<>> shared_;
};

/// The fp64 result.
Array run_exactly(const Slicer& slicer);

/// Comes before any product. Throws an Error if OpenBLAS gives wrong answers here.
void require_blas();

}  // namespace ulpgate

// Where each group's matrix lies among the rows of a tensor.
#pragma once

#include "harness/verdict/problem/problem.h"

namespace ulpgate {

/// Rows of a tensor, in rising order.
using Rows = std::vector<Index>;

/// Matrices are numbered by their sequence, and then by the other leading dimensions in turn. A
/// tensor that broadcasts to the op's first input has that one's matrices, some with the same rows.
class Matrices {
 public:
  /// All the rows as one.
  explicit Matrices(Index rows = 1) : longest_(rows) {}
  /// Of a tensor with that `shape`, whose rows are counted by these first of its dimensions.
  Matrices(const Problem& problem, std::span<const std::string> dimensions, const Shape& shape);

  [[nodiscard]] Index count() const { return sequences() * per_sequence_; }
  [[nodiscard]] Index length(Index matrix) const;
  [[nodiscard]] Index longest() const { return longest_; }
  /// Null unless it has one.
  [[nodiscard]] const RowAxis* axis() const { return axis_; }
  /// Whether they are of one length, and lie one after another.
  [[nodiscard]] bool are_stacked() const { return are_stacked_; }

  [[nodiscard]] Rows rows_at(Index matrix, Rows positions) const;
  /// Those of each matrix in turn.
  [[nodiscard]] Rows rows_of(Index first, Index count) const;
  /// The matrix of a row that is in just one, and its position there.
  [[nodiscard]] std::pair<Index, Index> place_of(Index row) const;

 private:
  struct Step {
    Index size = 1;
    Index stride = 0;  ///< in rows
  };

  [[nodiscard]] Index sequences() const { return starts_.empty() ? 1 : std::ssize(starts_) - 1; }

  const RowAxis* axis_ = nullptr;
  std::vector<Step> outer_;
  Step along_{1, 1};
  Index per_sequence_ = 1;
  Index longest_ = 1;
  bool are_stacked_ = true;
  std::vector<Index> starts_;  ///< see starts_of
  Array table_;                ///< of pages
};

/// Of one of the problem's inputs that is not shared.
Matrices matrices_of(const Problem& problem, const Input& input);

/// Where each sequence of an axis starts, were they end to end, and then where the last one ends.
std::vector<Index> starts_of(const Problem& problem, const RowAxis& axis);

/// Why the inputs that cut an axis into sequences are wrong. Empty if they are not.
std::string find_bad_sequence(const Problem& problem, const RowAxis& axis);

}  // namespace ulpgate

// The blocks of rows in which a problem is worked.
#pragma once

#include <deque>
#include <functional>
#include <mutex>
#include <vector>

#include "harness/verdict/problem/matrices.h"

namespace ulpgate {

Rows rows_from(Index first, Index count);

/// On all cores for the host. A backend is parallel within, and gets one after another.
void for_each_on(const Backend* backend, std::size_t count,
                 const std::function<void(std::size_t)>& body);

/// With fewer rows in a sum, the errors of a few replays of the forward pass do not average out.
inline constexpr Index min_summed_rows = 128;

/// Hands a problem to its op's formula a block of rows at a time, where its inputs lie.
class Slicer {
 public:
  explicit Slicer(Problem problem);

  [[nodiscard]] const Problem& problem() const { return problem_; }
  [[nodiscard]] Backend* backend() const { return problem_.inputs.begin()->second.backend(); }
  [[nodiscard]] Index rows() const { return rows_; }
  [[nodiscard]] Index cols() const { return cols_; }
  /// The output's, one for each group.
  [[nodiscard]] const Matrices& groups() const { return groups_; }
  [[nodiscard]] Index group_of(const Rows& block) const {
    return groups_.place_of(block.front()).first;
  }
  /// The longest row that the formula handles on the way to one row of the output.
  [[nodiscard]] Index width() const { return width_; }
  [[nodiscard]] Rows all_rows() const { return rows_from(0, rows_); }

  /// Cuts `rows` into blocks that fit the cache, or the backend's memory, and keep to one group.
  [[nodiscard]] std::vector<Rows> blocks(const Rows& rows) const;
  /// A block's columns come in this many parts. Only a large vector has more than one.
  [[nodiscard]] std::size_t parts() const {
    return static_cast<std::size_t>((cols_ + part_cols_ - 1) / part_cols_);
  }
  [[nodiscard]] Slice slice(const Rows& block, std::size_t part = 0) const;

  /// For a gradient that is large enough to take its row statistics first: the slicer of the rows
  /// that it sums over. Otherwise null.
  [[nodiscard]] const Slicer* summed() const { return summed_.get(); }

 private:
  void plan_gradient(Index elements);
  void decode_shared_inputs();
  [[nodiscard]] Array matrices_for(Index group, const Input& input) const;
  /// With no rows yet.
  [[nodiscard]] Slice slice_of_group(Index group) const;
  [[nodiscard]] Slice recent_slice_of_group(Index group) const;

  Problem problem_;
  Index rows_ = 1;
  Index cols_ = 1;
  Matrices groups_;
  Index width_ = 1;
  Index block_rows_ = 1;
  Index part_cols_ = 1;
  std::vector<Input> inputs_;                 ///< the op's, and the choices that the problem has
  std::map<std::string, Matrices> matrices_;  ///< of those that are not shared
  Op summed_op_;
  std::unique_ptr<Slicer> summed_;
  Slice shared_;

  mutable std::mutex mutex_;
  mutable std::deque<std::pair<Index, Slice>> recent_groups_;
};

/// Comes before any product. Throws an Error if OpenBLAS gives wrong answers here.
void require_blas();

}  // namespace ulpgate

// One block of rows, run through its op's formula in every arithmetic that the budget needs.
#pragma once

#include <vector>

#include "harness/verdict/budget/row_statistics.h"

namespace ulpgate {

/// All results are before the last rounding.
struct Replays {
  Array reference;
  std::vector<Array> noisy;
  std::vector<Array> drifted;
  std::vector<Array> permitted;  ///< each rounding order that the contract permits
  std::vector<Array> named;      ///< each of the op's recipes; empty for one that has no name
  Array lossy;             ///< with all that a short accumulator may lose; empty if none is allowed
  bool saturates = false;  ///< the result is clamped before its last rounding, and cannot overflow
};

/// The replays of one problem.
struct ReplayPlan {
  /// `allowed` are the points of the contract. Without `is_rounding_noisy`, only the permitted
  /// orders round at them, which makes a tighter budget.
  ReplayPlan(const Problem& problem, const Points& allowed, bool is_rounding_noisy = true);

  [[nodiscard]] Replays collect(Array reference,
                                const std::function<Array(const Replay&)>& run) const;

  std::vector<Replay> noisy;
  std::vector<Replay> drifted;
  std::vector<Replay> permitted;
  std::vector<std::optional<Replay>> named;
  std::optional<Replay> lossy;
  std::vector<Replay> all;  ///< each once
};

/// `op` is the problem's, or that with a mistake. `statistics` are those of the block's group, and
/// are computed if they are not given.
Replays replay(const Op& op, const Slicer& slicer, const Rows& block, const ReplayPlan& plan,
               const RowStatistics* statistics = nullptr);

/// The fp64 result of one block, in the same way.
Array run_exactly(const Op& op, const Slicer& slicer, const Rows& block,
                  const RowStatistics* statistics = nullptr);

/// That of all rows, on the host.
Array run_exactly(const Slicer& slicer);

/// A part of a block, with its statistics. If it `is_trimmed`, it may lack what its rows' results
/// do not depend on.
Slice slice_for(const Op& op, const Slicer& slicer, const Rows& block, std::size_t part,
                const RowStatistics& statistics, bool is_trimmed);

/// Each recipe without its forbidden points, and again with the points that were allowed on top.
std::vector<Points> permitted_orders(const Op& op, const Points& allowed);

/// The points at which noisy replays round: those allowed, less any that is only an alternative.
Roundings noisiest_roundings(const Op& op, Format storage, const Points& allowed);

}  // namespace ulpgate

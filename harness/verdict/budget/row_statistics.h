// The first pass of a large gradient: what it needs of each row that it sums over, in every
// arithmetic. See Statistics in reference/op.h.
#pragma once

#include "harness/verdict/budget/block_run.h"
#include "harness/verdict/problem/slicer.h"

namespace ulpgate {

/// Of one group. It is empty for an output that takes none first.
struct RowStatistics {
  Array exact;
  std::map<Replay, Array> replayed;

  [[nodiscard]] Array of(const Replay& replay) const {
    return exact.size() == 0 ? Array() : replayed.at(replay);
  }
};

/// `op` is the slicer's, or that with a mistake.
RowStatistics row_statistics(const Op& op, const Slicer& slicer, Index group,
                             std::span<const Replay> replays);

/// Those of every group, which the gradients of one problem share.
class SharedStatistics {
 public:
  /// Computes them, unless it has for these replays.
  void prepare(const Slicer& slicer, const std::vector<Replay>& replays);
  [[nodiscard]] const RowStatistics& of_group(Index group) const {
    return groups_.at(static_cast<std::size_t>(group));
  }

 private:
  std::vector<Replay> replays_;
  std::vector<RowStatistics> groups_;
};

}  // namespace ulpgate

// The output and the gradients of a small problem, replayed together. See Backward::joint.
#pragma once

#include "harness/verdict/budget/block_run.h"
#include "harness/verdict/problem/slicer.h"

namespace ulpgate {

/// Each method takes the slicer of one of the outputs.
class JointRuns {
 public:
  /// Whether the results are small, and so many rows get the full budget that it pays to replay
  /// all.
  static bool suit(const Slicer& slicer);

  /// Runs those that it has not yet.
  void prepare(const Slicer& slicer, const std::vector<Replay>& replays);
  /// Without `replay`, the exact ones.
  [[nodiscard]] Array rows(const Slicer& slicer, const Rows& block,
                           const std::optional<Replay>& replay) const;

 private:
  /// Each has an array for each group.
  std::map<std::optional<Replay>, std::vector<Array>> results_;
};

}  // namespace ulpgate

// Follows uninitialised values through a warp's registers.
//
// Uninitialised memory holds all ones. When a warp first reads some, it gets a twin: a second
// register file, in which that memory held zeros. From then on each step runs on both, and a value
// is in doubt where the two differ. So instructions need no rules of their own, and a value that is
// masked or selected away leaves no trace. The twin follows the warp's branches and addresses,
// but for a branch round a straight stretch of code, where it goes its own way.
#pragma once

#include <map>
#include <string_view>

#include "harness/ptx/warp.h"

namespace ulpgate::ptx {

/// Gives the warp a twin if it has none, unless the check is off. `what` is what the lane read.
void meet_doubt(Warp& warp, const Step& step, unsigned lane, std::string_view what);

/// The finding for a doubtful value that leaves the kernel at this step.
std::string doubt_finding(const Warp& warp, const Step& step, unsigned lane);

/// Runs a step's handler on the active lanes, and on the twin's if there is one.
void run_with_twin(Warp& warp, const Step& step, Mask twin_active);

/// Knows which lanes took a branch on a doubtful value, and have not yet come to where its two
/// ways meet. What they store is in doubt.
class Detours {
 public:
  void start() { astray_ = skipped_by_twin_ = 0; }
  /// Sets `warp.unsure` for the step that `lanes` have come to, and returns the twin's active
  /// lanes.
  Mask enter(Warp& warp, const Step& step, Mask lanes);

 private:
  void part_ways(Warp& warp, std::size_t branch, Mask lanes);

  Mask astray_ = 0;
  Mask skipped_by_twin_ = 0;  ///< among those
  Lanes<std::size_t> ends_{};
  std::map<std::size_t, std::size_t> meetings_;  ///< by branch
};

}  // namespace ulpgate::ptx

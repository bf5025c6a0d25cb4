// Follows uninitialised values through a warp's registers.
//
// Uninitialised memory holds all ones. When a warp first reads some, it gets a shadow: a second
// register file, in which that memory held zeros. From then on each step runs on both, and a value
// is tainted where the two differ. So instructions need no rules of their own, and a value that is
// masked or selected away leaves no trace. The shadow follows the warp's branches and addresses,
// except at a branch around straight-line code, where it takes its own path.
#pragma once

#include <map>
#include <string_view>

#include "harness/ptx/exec/warp.h"

namespace ulpgate::ptx {

/// Gives the warp a shadow if it has none, unless the check is off. `what` is what the lane read.
void start_shadow(Warp& warp, const Step& step, unsigned lane, std::string_view what);

/// For a tainted value that moves without entering a register.
void note_taint(const Warp& warp, const Step& step, unsigned lane, std::string_view what);

/// The finding for a tainted value that leaves the kernel at this step.
std::string taint_finding(const Warp& warp, const Step& step, unsigned lane);

/// Runs a step's handler on the active lanes, and on the shadow's if there is one.
void run_with_shadow(Warp& warp, const Step& step, Mask shadow_active);

/// Tracks the lanes that branched on a tainted value and have not yet reached the point where
/// the two paths reconverge. What they store is tainted.
class TaintedBranches {
 public:
  void start() { astray_ = skipped_by_shadow_ = 0; }
  /// Sets `warp.unsure` for the step that `lanes` have reached. Returns the shadow's active lanes.
  Mask enter(Warp& warp, const Step& step, Mask lanes);

 private:
  void part_ways(Warp& warp, std::size_t branch, Mask lanes);

  Mask astray_ = 0;
  Mask skipped_by_shadow_ = 0;  ///< among those
  Lanes<std::size_t> ends_{};
  std::map<std::size_t, std::size_t> meetings_;  ///< by branch
};

}  // namespace ulpgate::ptx

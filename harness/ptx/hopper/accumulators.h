// Finds registers that are used while a wgmma has them.
//
// In PTX an accumulator often moves from register to register while it is in flight, since ptxas
// gives them all one place. So each such register has a tag, which moves pass on, and which every
// other instruction that reads the register checks.
#pragma once

#include "harness/ptx/lower/draft.h"

namespace ulpgate::ptx {

// The steps that move a wgmma's registers to and from WarpProducts::staged, from the register
// `immediate` there on.
void stage_factor(Warp& warp, const Step& step);
void stage_accumulators(Warp& warp, const Step& step);
void unstage_accumulators(Warp& warp, const Step& step);

/// Adds the steps that keep and check the tags, to a program whose branches have their targets.
void watch_accumulators(Draft& draft);

}  // namespace ulpgate::ptx

// Real calls, for the functions that cannot be inlined. Each thread has a stack of its own, so
// lanes at different depths can run together.
#pragma once

#include "harness/ptx/exec/warp.h"

namespace ulpgate::ptx {

/// Makes a frame for the call that `immediate` numbers. Its output is the frame's address.
void enter_routine(Warp& warp, const Step& step);

/// Drops the frame. Its output is the number of the call that is ending.
void leave_routine(Warp& warp, const Step& step);

}  // namespace ulpgate::ptx

// Outputs that are a choice among few values, and have no budget. See Op::misfit.
#pragma once

#include "harness/verdict/judgement.h"
#include "harness/verdict/problem/problem.h"

namespace ulpgate {

/// The problem lies on the host, and has the kernel's choices among its inputs. `allowed` is the
/// contract, and `was_filled` as for a Judge.
Judgement judge_choice(const Problem& problem, const Points& allowed, bool was_filled,
                       bool seeks_causes);

}  // namespace ulpgate

// Why an output is outside its budget: where the errors lie, and which known mistake gives them.
#pragma once

#include "harness/verdict/budget/budget.h"

namespace ulpgate {

/// For the elements that are beyond their own bounds. `budget` has been spent on `out`.
ErrorLocation locate_errors(const Budget& budget, const Tensor& out, bool was_filled);

/// Adds to `judgement` the mistake that fits `out`, or two or three that these inputs cannot tell
/// apart. To fit, it must predict the errors that there are, and leave `out` within the budget of
/// the changed op. Mistakes that predict less are tried only if none does.
void find_causes(const Slicer& slicer, const Points& allowed, const Budget& budget,
                 const Tensor& out, Judgement& judgement);

}  // namespace ulpgate

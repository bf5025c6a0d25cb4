// Why an output is outside its budget: where the errors lie, and which known mistake gives them.
#pragma once

#include "harness/verdict/budget/budget.h"

namespace ulpgate {

/// As Budget::visit_wrong_rows does, for one output.
using WrongRows = std::function<void(const Budget::RowVisitor&)>;

/// For the elements that are beyond their own bounds. `budget` has been spent on `out`.
ErrorLocation locate_errors(const OutputForm& form, const WrongRows& visit_wrong_rows,
                            const Tensor& out, bool was_filled);

Cause cause_of(const Mistake& mistake, const Op& op);

/// Adds to `judgement` the mistake that fits `out`, or two or three that these inputs cannot tell
/// apart. To fit, it must predict the errors that there are, and leave `out` within the budget of
/// the changed op. Mistakes that predict less are tried only if none does.
///
/// A cause that the same kernel showed in an `earlier` case has been through all that, and need
/// only predict the errors.
void find_causes(const Slicer& slicer, const Points& allowed, const Budget& budget,
                 const Tensor& out, const std::vector<Cause>& earlier, Judgement& judgement);

}  // namespace ulpgate

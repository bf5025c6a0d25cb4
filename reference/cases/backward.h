// From an op's gradients and cases to its backward form and cases.
#pragma once

#include "reference/op.h"

namespace ulpgate {

inline constexpr const char* grad_out = "grad_out";

Op backward_form(Op op);

/// The forward cases with a `grad_out`, and some that are about that. The first is the plain one.
std::vector<Case> backward_cases(const Op& op, Format dtype);

}  // namespace ulpgate

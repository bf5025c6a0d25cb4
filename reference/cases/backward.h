// From an op's forward cases to its backward ones.
#pragma once

#include "reference/op.h"

namespace ulpgate {

inline constexpr const char* grad_out = "grad_out";

/// The forward cases with a `grad_out`, and some that are about that. The first is the plain one.
std::vector<Case> backward_cases(const Op& op, std::vector<Case> cases, Format dtype);

}  // namespace ulpgate

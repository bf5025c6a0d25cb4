// The cases for kernels that declare that they take strides.
#pragma once

#include "harness/device/kernel_info.h"
#include "harness/verdict/problem/problem.h"

namespace ulpgate {

/// The op's plain values, with some inputs spread out in memory.
struct SpacedCase {
  Case values;
  Spacing spacing;
  Spacings spacings;
};

std::vector<SpacedCase> spaced_cases(const Op& op, Case plain);

/// The feature that a kernel declares in order to be given inputs so spaced.
std::string_view feature_for(Spacing spacing);
bool takes(const KernelInfo& kernel, Spacing spacing);

/// In elements.
Shape strides_of(const Shape& shape, Spacing spacing);

}  // namespace ulpgate

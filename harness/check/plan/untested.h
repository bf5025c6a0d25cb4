#pragma once

#include "harness/check/plan/plan.h"

namespace ulpgate {

/// The kinds of fault that none of these jobs could expose in the kernel, because of its limits
/// and of the features that it does not declare.
std::vector<Untested> find_untested(const Kernel& kernel, const std::vector<Job>& jobs);

}  // namespace ulpgate

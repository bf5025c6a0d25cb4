// --confirm: runs the newer end with a culprit reverted.
#pragma once

#include "harness/bisect/result.h"

namespace ulpgate::bisect {

/// Gives each culprit that is a commit its `confirmation`.
void confirm_by_reverting(Result& result, const Plan& plan, Prober& prober);

}  // namespace ulpgate::bisect

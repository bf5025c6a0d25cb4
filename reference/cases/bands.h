// The cases that take an op's dimensions through every band of sizes.
#pragma once

#include "reference/op.h"

namespace ulpgate {

/// Those of all the op's sweeps. They are backward if it is. `plain` are its plain case's sizes.
std::vector<Case> band_cases(const Op& op, const Sizes& plain);

}  // namespace ulpgate

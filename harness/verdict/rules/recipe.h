// Holding an output to one framework's rounding order.
#pragma once

#include "harness/verdict/judgement.h"
#include "harness/verdict/problem/slicer.h"

namespace ulpgate {

struct Departures {
  Index count = 0;
  WorstElements worst;  ///< on the host alone
};

/// The elements in `rows` of `out` that the recipe gives for no fp32 noise within the contract.
/// Only for ops whose recipes fix their bits.
Departures find_departures(const Slicer& slicer, const Recipe& recipe, const Rows& rows,
                           const Tensor& out);

}  // namespace ulpgate

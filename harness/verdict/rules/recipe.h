// Holding an output to one framework's rounding order.
#pragma once

#include "harness/verdict/judgement.h"
#include "harness/verdict/problem/slicer.h"

namespace ulpgate {

/// The recipe's noiseless result for every row, before the last rounding. It is NaN where one of
/// the recipe's own roundings overflows.
Array run_recipe(const Slicer& slicer, const Recipe& recipe);

struct Departures {
  Index count = 0;
  WorstElements worst;
};

/// The elements in `rows` of `out` that the recipe gives for no fp32 noise within the contract.
/// Only for ops whose recipes fix their bits.
Departures find_departures(const Slicer& slicer, const Recipe& recipe, const Rows& rows,
                           const Tensor& out);

}  // namespace ulpgate

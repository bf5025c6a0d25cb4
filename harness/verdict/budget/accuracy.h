// How far an output lies from its expected values, in ULP.
#pragma once

#include "harness/verdict/judgement.h"
#include "harness/verdict/problem/slicer.h"

namespace ulpgate {

/// It adds up over blocks.
struct UlpCounts {
  Accuracy accuracy;
  Index beyond = 0;     ///< elements more than the allowed ULPs away
  Index overflows = 0;  ///< elements that the recipe has no value for
  WorstElements worst;  ///< of those beyond, on the host alone

  UlpCounts& operator+=(const UlpCounts& other);
};

/// In ULP. One that a recipe has no value for is negative.
Array distances_of(Format dtype, const Array& values, const Array& expected,
                   const Array& reference);

/// The arrays hold the rows `block` of an output.
UlpCounts compare_block(Format dtype, const Rows& block, const Array& values, const Array& expected,
                        const Array& reference, double allowed_ulp);

/// Offers each element of such an array that is above `limit`.
void offer_each(const Rows& block, const Array& badness, double limit, WorstElements& worst);

}  // namespace ulpgate

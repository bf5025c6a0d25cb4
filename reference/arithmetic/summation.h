// How far an fp32 accumulator can stray, whatever order it adds in.
#pragma once

#include "reference/arithmetic/product.h"
#include "reference/backend/functions/sums.h"

namespace ulpgate {

using functions::fp32_unit;

/// Some sums, and what accumulating each in fp32 can do to it.
struct Sums {
  Array exact;
  Array noise;      ///< the half-width of an error that is as likely up as down
  Array drift;      ///< an error that may fall the same way everywhere; signed
  Index terms = 0;  ///< of each
};

/// `rough` leaves out what only unusual rows need, and the drift. It is good for ranking rows
/// alone. `none` leaves out the noise too, and replays then have no fp32 errors at all.
enum class Care : std::uint8_t { none, rough, full };

Sums analyse_product(const Array& a, const Array& b, Terms terms, Care care);

/// What the accumulators that sm_89 and sm_90 have for fp8 add to a bᵀ. They only cut toward zero,
/// so the drift is the most that they lose, and never falls the other way.
Sums analyse_short_dot(const Array& a, const Array& b, Index span);

/// The sum of each row.
Sums analyse_row_sum(const Array& a, Care care);

}  // namespace ulpgate

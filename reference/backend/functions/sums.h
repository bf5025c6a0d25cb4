// What an accumulator can do to a sum. docs/budget.md has the formulas.
#pragma once

#include "reference/backend/functions/elementary.h"

namespace ulpgate::functions {

/// Half an ULP of fp32, relative to the bottom of a binade.
inline constexpr double fp32_unit = 0x1p-24;

/// Terms near the accumulator's last place are rounded away or up as a body. This is the most that
/// one can lose, with its sign.
ULPGATE_PORTABLE inline double absorbed_term(double term, double half_ulp) {
  const double capped = std::min(std::max(term, -half_ulp), half_ulp);
  return std::abs(term) < 4 * half_ulp ? capped : 0.0;
}

struct Absorbed {
  static constexpr std::size_t maxima = 0;
  ULPGATE_PORTABLE double operator()(double term, double half_ulp) const {
    return absorbed_term(term, half_ulp);
  }
};

struct Mass {
  static constexpr std::size_t maxima = 0;
  ULPGATE_PORTABLE double operator()(double x) const { return std::abs(x); }
};

struct TotalAndSquares {
  static constexpr std::size_t maxima = 0;
  ULPGATE_PORTABLE Results<2> operator()(double x) const { return {x, x * x}; }
};

/// From the sums of the quarters: the total, and the highest and lowest partial sum.
struct PartialSums {
  ULPGATE_PORTABLE Results<3> operator()(double first, double second, double third,
                                         double fourth) const {
    Results<3> sums = {0, 0, 0};
    for (const double part : {first, second, third, fourth}) {
      const double total = sums[0] + part;
      sums = {total, std::max(sums[1], total), std::min(sums[2], total)};
    }
    return sums;
  }
};

/// `factor` half-ULPs of an accumulator. Another order has other partial sums, as large as the
/// terms' root sum of squares.
struct AccumulatorUlps {
  double factor;

  ULPGATE_PORTABLE double operator()(double squares, double high, double low) const {
    return fp32_unit * std::sqrt(squares + (high - low) * (high - low)) * factor;
  }
};

/// The noise and the drift of a sum.
struct SumErrors {
  double terms;
  double loss_per_term;

  ULPGATE_PORTABLE Results<2> operator()(double half_ulp, double high, double low, double absorbed,
                                         double left_pairs, double right_pairs) const {
    const double peak = high > -low ? high : low;
    // A product repeats only where both factors do.
    const double repeats = std::sqrt(2 * std::min(left_pairs, right_pairs));
    const double truncated = fp32_unit * std::abs(peak) * (terms * loss_per_term + repeats / 2);
    return {half_ulp * std::sqrt(terms + repeats * repeats / 4) + std::abs(absorbed) / 2,
            std::copysign(truncated + std::abs(absorbed), peak)};
  }
};

struct Sign {
  ULPGATE_PORTABLE double operator()(double x) const {
    return x == 0 ? 0.0 : std::copysign(1.0, x);
  }
};

/// The same for an accumulator with 13 fraction bits. `excess` is the positive terms less the
/// negative ones.
struct ShortSumErrors {
  double terms;

  ULPGATE_PORTABLE Results<2> operator()(double squares, double high, double low,
                                         double excess) const {
    constexpr double unit = 0x1p-14;  // the mean loss of one cut
    const double size = std::sqrt(squares + (high - low) * (high - low));
    // The accumulator is cut once in 16 terms, each time by a share of its value then. Each product
    // is cut at the accumulator's last place, so those of opposite signs make up for each other.
    const double of_accumulator = (high + low) / 2 * (4 + terms / 16);
    const double of_products = 0.75 * size * excess;
    return {2 * unit * size * std::sqrt(terms), -unit * (of_accumulator + of_products)};
  }
};

}  // namespace ulpgate::functions

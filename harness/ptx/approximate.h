// The functions behind PTX's .approx instructions.
//
// Each is good to about 1e-15 in double, so that one more rounding gives the correctly rounded
// float. They use IEEE 754's basic operations alone, because libm differs between hosts. They are
// not the hardware's tables, whose last bits differ.
#pragma once

#include <cmath>
#include <numbers>

#include "reference/format.h"

namespace ulpgate::ptx {

/// To the nearest integer, for |x| below 2^51.
inline double nearest_integer(double x) {
  return (x + 0x1.8p52) - 0x1.8p52;
}

/// e^x - 1, for |x| up to 0.35.
inline double small_expm1(double x) {
  double series = 1;
#pragma GCC unroll 16
  for (int n = 14; n >= 2; --n) {
    series = 1 + series * x * (1.0 / n);
  }
  return x * series;
}

inline double portable_exp2(double x) {
  const double clamped = std::min(std::max(x, -300.0), 300.0);
  const double whole = nearest_integer(clamped);
  // The low bits of the sum hold the biased exponent.
  const auto scale = std::bit_cast<std::uint64_t>(whole + (0x1p52 + 1023)) << 52U;
  return (1 + small_expm1((clamped - whole) * std::numbers::ln2)) * std::bit_cast<double>(scale);
}

inline double portable_log2(double x) {
  if (!(x > 0) || x == infinity) {
    const double beyond = x > 0 ? infinity : not_a_number;
    return x == 0 ? -infinity : beyond;
  }
  int exponent = 0;
  double fraction = std::frexp(x, &exponent);
  if (fraction < 1 / std::numbers::sqrt2) {
    fraction *= 2;
    --exponent;
  }
  const double t = (fraction - 1) / (fraction + 1);
  double series = 0;
  for (int n = 21; n >= 1; n -= 2) {
    series = series * t * t + 1.0 / n;
  }
  return exponent + 2 * t * series * std::numbers::log2e;
}

inline double portable_tanh(double x) {
  const double twice = 2 * std::abs(x);
  const double grown =
      twice < 0.34 ? small_expm1(twice) : portable_exp2(twice * std::numbers::log2e) - 1;
  return std::copysign(grown / (grown + 2), x);
}

/// sin(x + quarter_turns pi/2). Beyond 2^20, where the hardware promises nothing, it loses
/// accuracy.
inline double portable_sin(double x, int quarter_turns) {
  if (!std::isfinite(x) || (x == 0 && quarter_turns == 0)) {
    return x * 0;
  }
  // pi/2 in two parts, of which the first has few enough bits that its multiples are exact.
  constexpr double quarter_high = 0x1.921fb544p0;
  constexpr double quarter_low = 0x1.0b4611a626331p-34;
  const double near = std::fmod(x, 0x1p20 * std::numbers::pi);
  const double quarters = nearest_integer(near * (2 / std::numbers::pi));
  const double rest = (near - quarters * quarter_high) - quarters * quarter_low;
  const int quadrant = (static_cast<int>(quarters) + quarter_turns) & 3;
  const bool is_sine = quadrant % 2 == 0;
  double series = 1;
  for (int n = is_sine ? 19 : 18; n > 1; n -= 2) {
    series = 1 - series * rest * rest / (n * (n - 1));
  }
  return (is_sine ? rest * series : series) * (quadrant < 2 ? 1 : -1);
}

/// `exact` as a float that is at most `bound` away from it: the nearest one if `seed` is 0, and
/// otherwise one that `seed` and the argument choose.
inline float within(double exact, double bound, float argument, std::uint32_t seed) {
  std::uint32_t hash = (std::bit_cast<std::uint32_t>(argument) ^ seed) * 0x9e3779b1U;
  hash = (hash ^ (hash >> 15U)) * 0x85ebca6bU;
  const double share = static_cast<std::int32_t>(hash ^ (hash >> 13U)) * 0x1p-31;
  const auto moved = static_cast<float>(exact + share * bound);
  // The ISA fixes the results that are zero, one or not finite.
  const bool is_fixed = seed == 0 || exact == 0 || std::abs(exact) == 1;
  return !is_fixed && std::abs(moved - exact) <= bound ? moved : static_cast<float>(exact);
}

}  // namespace ulpgate::ptx

// The exact functions behind PTX's .approx instructions, for --approx-seed and for constants.
//
// Each is good to about 1e-15 in double, so that one more rounding gives the correctly rounded
// float. They use IEEE 754's basic operations alone, because libm differs between hosts.
#pragma once

#include <algorithm>
#include <cmath>
#include <numbers>

#include "reference/numbers/format.h"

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

/// The Taylor series of 2^x, with enough terms for |x| up to 1/2.
inline constexpr auto exp2_series = [] {
  std::array<double, 13> terms = {1};
  for (std::size_t n = 1; n < terms.size(); ++n) {
    terms[n] = terms[n - 1] * std::numbers::ln2 / static_cast<double>(n);
  }
  return terms;
}();

inline double portable_exp2(double x) {
  const double clamped = std::min(std::max(x, -300.0), 300.0);
  const double whole = nearest_integer(clamped);
  // The low bits of the sum hold the biased exponent.
  const auto scale = std::bit_cast<std::uint64_t>(whole + (0x1p52 + 1023)) << 52U;
  double series = exp2_series.back();
#pragma GCC unroll 16
  for (std::size_t n = exp2_series.size() - 1; n > 0; --n) {
    series = std::fma(series, clamped - whole, exp2_series[n - 1]);
  }
  return series * std::bit_cast<double>(scale);
}

/// Not for subnormal doubles, which no float becomes.
inline double portable_log2(double x) {
  const auto bits = std::bit_cast<std::uint64_t>(x);
  const auto half = std::bit_cast<std::uint64_t>(0.5);
  const auto below_one = std::bit_cast<double>((bits << 12U >> 12U) | half);
  const double field =
      std::bit_cast<double>(bits >> 52U | std::bit_cast<std::uint64_t>(0x1p52)) - 0x1p52;
  const bool is_small = below_one < 1 / std::numbers::sqrt2;
  const double fraction = is_small ? 2 * below_one : below_one;
  const double exponent = field - (is_small ? 1023 : 1022);
  const double t = (fraction - 1) / (fraction + 1);
  double series = 0;
#pragma GCC unroll 16
  for (int n = 21; n >= 1; n -= 2) {
    series = series * t * t + 1.0 / n;
  }
  const double positive = x == infinity ? x : exponent + 2 * t * series * std::numbers::log2e;
  const double otherwise = x == 0 ? -infinity : not_a_number;
  return x > 0 ? positive : otherwise;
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
  // pi/2 in two parts, of which the first has few enough bits that its multiples are exact.
  constexpr double quarter_high = 0x1.921fb544p0;
  constexpr double quarter_low = 0x1.0b4611a626331p-34;
  constexpr double period = 0x1p20 * std::numbers::pi;
  const double near = std::abs(x) < 0x1p70 ? std::fma(-std::trunc(x / period), period, x) : 0;
  const double quarters = nearest_integer(near * (2 / std::numbers::pi));
  const double rest = (near - quarters * quarter_high) - quarters * quarter_low;
  const double turned = quarters + quarter_turns;
  const double quadrant = turned - 4 * std::floor(turned / 4);
  const bool is_sine = std::abs(quadrant - 1) == 1;
  double series = 1;
#pragma GCC unroll 16
  for (int n = 19; n > 1; n -= 2) {
    series = 1 - series * rest * rest / (is_sine ? n * (n - 1.0) : (n - 1.0) * (n - 2));
  }
  const double value = (is_sine ? rest * series : series) * (quadrant < 2 ? 1 : -1);
  const double finite = x == 0 && quarter_turns == 0 ? x : value;
  return std::abs(x) < infinity ? finite : not_a_number;
}

inline std::uint32_t seeded_hash(float argument, std::uint32_t seed) {
  std::uint32_t hash = (std::bit_cast<std::uint32_t>(argument) ^ seed) * 0x9e3779b1U;
  hash = (hash ^ (hash >> 15U)) * 0x85ebca6bU;
  return hash ^ (hash >> 13U);
}

/// `exact` as a float that is at most `bound` away from it: the nearest one if `seed` is 0, and
/// otherwise one that `seed` and the argument choose.
inline float within(double exact, double bound, float argument, std::uint32_t seed) {
  const double share = static_cast<std::int32_t>(seeded_hash(argument, seed)) * 0x1p-31;
  const auto moved = static_cast<float>(exact + share * bound);
  // The ISA fixes the results that are zero, one or not finite.
  const bool is_fixed = seed == 0 || exact == 0 || std::abs(exact) == 1;
  return !is_fixed && std::abs(moved - exact) <= bound ? moved : static_cast<float>(exact);
}

// Each function within the PTX ISA's error bound.

inline double ulps(double count, double at) {
  return count * ulp_at(layout(Format::fp32), at);
}

inline float seeded_exp2(float x, std::uint32_t seed) {
  // A result that would be subnormal is the square of one that is not.
  const bool tiny = x < -126;
  const double exact = portable_exp2(tiny ? x / 2 : x);
  const float result = within(exact, ulps(2, exact), x, seed);
  return result * (tiny ? result : 1.0F);
}

inline float seeded_reciprocal(float x, std::uint32_t seed) {
  const double exact = 1.0 / x;
  return within(exact, ulps(1, exact), x, seed);
}

inline float seeded_rsqrt(float x, std::uint32_t seed) {
  constexpr double bound = 0x1.125p-23;  // just under 2^-22.9
  const double exact = 1 / std::sqrt(double{x});
  return within(exact, bound * exact, x, seed);
}

inline float seeded_sqrt(float x, std::uint32_t seed) {
  const double exact = std::sqrt(double{x});
  return within(exact, 0x1p-23 * exact, x, seed);
}

inline float seeded_log2(float x, std::uint32_t seed) {
  const double exact = portable_log2(x);
  return within(exact, 0x1p-22 * std::max(std::abs(exact), 1.0), x, seed);
}

inline float seeded_tanh(float x, std::uint32_t seed) {
  const double exact = portable_tanh(x);
  return std::clamp(within(exact, 0x1p-11 * std::abs(exact), x, seed), -1.0F, 1.0F);
}

template <int QuarterTurns>
float seeded_sin(float x, std::uint32_t seed) {
  constexpr double bound = 0x1.6ap-21;  // just under 2^-20.5
  return within(portable_sin(x, QuarterTurns), bound, x, seed);
}

}  // namespace ulpgate::ptx

// An output beside its reference.
#pragma once

#include "reference/backend/functions/elementary.h"

namespace ulpgate::functions {

/// `ulp_distance` from the expected value rounded once, in a form that vectorises. Not for fp64.
ULPGATE_PORTABLE inline double narrow_distance(Layout format, double value, double expected) {
  format.bits = 32;  // so that the compiler drops the paths for fp64
  const auto signed_rank = [&format](double x) {
    return std::copysign(std::bit_cast<double>(rank_of(format, x) | 0x433ULL << 52U) - 0x1p52, x);
  };
  const double rounded = round_to(format, expected);
  const double unmatched = is_same(value, rounded) ? 0 : infinity;
  const double steps = std::abs(signed_rank(value) - signed_rank(rounded));
  return std::abs(value - rounded) < infinity ? steps : unmatched;
}

/// Positive away from zero, and 0 unless both are finite.
ULPGATE_PORTABLE inline double outward_error(double value, double reference) {
  const double error = value - reference;
  const double outward = reference < 0 ? -error : error;
  return std::abs(error) < infinity ? outward : 0;
}

/// Marks an element that a recipe has no value for.
inline constexpr double no_distance = -1;

/// In ULP, from the expected value rounded once.
template <bool IsFp64>
struct Distance {
  Layout format;

  ULPGATE_PORTABLE double operator()(double value, double expected, double reference) const {
    const double distance =
        IsFp64 ? ulp_distance(format, value, expected) : narrow_distance(format, value, expected);
    const double if_missing = std::abs(reference) < infinity ? no_distance : distance;
    return std::isnan(expected) ? if_missing : distance;
  }
};

struct Measure {
  enum Result : std::uint8_t { max_ulp, missing, up_to_zero, up_to_one, outward, ulps };
  static constexpr std::size_t maxima = 1;
  Layout format;

  ULPGATE_PORTABLE Results<6> operator()(double distance, double value, double expected) const {
    return {distance,
            flag(distance < 0),
            flag(distance <= 0),
            flag(distance <= 1),
            outward_error(value, expected),
            std::abs(value - expected) < infinity ? ulp_at(format, expected) : 0};
  }
};

struct CountUpTo {
  static constexpr std::size_t maxima = 0;
  double limit;

  ULPGATE_PORTABLE double operator()(double x) const { return flag(x <= limit); }
};

struct CountRounded {
  static constexpr std::size_t maxima = 0;
  Layout format;

  ULPGATE_PORTABLE double operator()(double value, double expected) const {
    return flag(round_to(format, expected) == value);
  }
};

/// The lowest and highest value that a recipe has given so far, and whether the output is still
/// outside them. One that is inside stays so.
struct Reach {
  Layout format;

  ULPGATE_PORTABLE Results<3> operator()(double value, double pushed, double low, double high,
                                         double is_outside) const {
    const double lowest = std::min(low, round_to(format, pushed));
    const double highest = std::max(high, round_to(format, pushed));
    const double unless_above = value <= highest ? 0 : is_outside;
    return {lowest, highest, lowest <= value ? unless_above : is_outside};
  }
};

/// The same before any noise.
struct FirstReach {
  Layout format;

  ULPGATE_PORTABLE Results<2> operator()(double value, double noiseless, double reference) const {
    const double rounded = round_to(format, noiseless);
    const bool overflows = std::isnan(rounded) && std::abs(reference) < infinity;
    return {rounded, flag(!overflows && !is_same(value, rounded))};
  }
};

}  // namespace ulpgate::functions

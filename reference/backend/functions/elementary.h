// What formulas are written in.
#pragma once

#include <numbers>

#include "reference/numbers/format.h"

namespace ulpgate::functions {

template <std::size_t Count>
using Results = std::array<double, Count>;

/// 1 or 0.
ULPGATE_PORTABLE inline double flag(bool holds) {
  return holds ? 1 : 0;
}

/// Adding this rounds to a whole number, which the sum's low bits then hold.
inline constexpr double integer_shift = 0x1.8p52;

/// The low bits of a whole number. Few vector units convert 64-bit integers.
ULPGATE_PORTABLE inline std::uint32_t low_bits(double whole) {
  return static_cast<std::uint32_t>(std::bit_cast<std::uint64_t>(whole + integer_shift));
}

struct Add {
  ULPGATE_PORTABLE double operator()(double a, double b) const { return a + b; }
};

struct Subtract {
  ULPGATE_PORTABLE double operator()(double a, double b) const { return a - b; }
};

struct Multiply {
  ULPGATE_PORTABLE double operator()(double a, double b) const { return a * b; }
};

struct Divide {
  ULPGATE_PORTABLE double operator()(double a, double b) const { return a / b; }
};

struct Equal {
  ULPGATE_PORTABLE double operator()(double a, double b) const { return flag(a == b); }
};

struct Where {
  ULPGATE_PORTABLE double operator()(double keep, double a, double otherwise) const {
    return keep != 0 ? a : otherwise;
  }
};

/// Puts `hidden` in place of the scores of keys that are this far ahead of their query.
struct HideKeys {
  double nearest;
  double farthest;
  double hidden;

  ULPGATE_PORTABLE double operator()(double score, double query, double key) const {
    const double unless_far = key - query <= farthest ? hidden : score;
    return key - query >= nearest ? unless_far : score;
  }
};

struct Sqrt {
  ULPGATE_PORTABLE double operator()(double x) const { return std::sqrt(x); }
};

/// With Erfc, the only one whose last bits may differ between devices.
struct Log {
  ULPGATE_PORTABLE double operator()(double x) const { return std::log(x); }
};

/// libm's takes one element at a time, which is most of a softmax's work.
struct Exp {
  ULPGATE_PORTABLE static double two_to_the(double whole) {
    return std::bit_cast<double>(std::bit_cast<std::uint64_t>(whole + (integer_shift + 1023))
                                 << 52U);
  }

  ULPGATE_PORTABLE double operator()(double x) const {
    // ln 2 in two parts, of which the first has so few bits that its multiples are exact.
    constexpr double ln2_high = 0x1.62e42fee00000p-1;  // NOLINT(modernize-use-std-numbers)
    constexpr double ln2_low = 0x1.a39ef35793c76p-33;
    // Masked scores are common, and an underflow is slow on some processors.
    const bool vanishes = x < -746;
    const double bounded = vanishes ? 0 : std::min(x, 710.0);
    const double exponent = (bounded * std::numbers::log2e + integer_shift) - integer_shift;
    const double r = (bounded - exponent * ln2_high) - exponent * ln2_low;

    // Taylor's series to r^13, with its even and odd terms in two chains that run side by side.
    const double square = r * r;
    double even = 1.0 / 479001600;
    for (const double term : {1.0 / 3628800, 1.0 / 40320, 1.0 / 720, 1.0 / 24, 1.0 / 2}) {
      even = even * square + term;
    }
    double odd = 1.0 / 6227020800;
    for (const double term : {1.0 / 39916800, 1.0 / 362880, 1.0 / 5040, 1.0 / 120, 1.0 / 6}) {
      odd = odd * square + term;
    }
    const double series = 1 + (r + square * (even + r * odd));

    // In two steps, since the power itself may be out of range.
    const double half = (exponent / 2 + integer_shift) - integer_shift;
    const double result = series * two_to_the(half) * two_to_the(exponent - half);
    return vanishes ? 0 : result;
  }
};

struct Tanh {
  ULPGATE_PORTABLE double operator()(double x) const {
    // Near zero the quotient cancels, and Taylor's series to x^9 is good to the last bits.
    const double square = x * x;
    double series = 62.0 / 2835;
    for (const double term : {-17.0 / 315, 2.0 / 15, -1.0 / 3, 1.0}) {
      series = series * square + term;
    }
    const double quotient = 1 - 2 / (Exp()(2 * x) + 1);
    return std::abs(x) < 0.04 ? x * series : quotient;
  }
};

struct Erfc {
  ULPGATE_PORTABLE double operator()(double x) const { return std::erfc(x); }
};

struct Abs {
  ULPGATE_PORTABLE double operator()(double x) const { return std::abs(x); }
};

struct Total {
  static constexpr std::size_t maxima = 0;
  ULPGATE_PORTABLE double operator()(double x) const { return x; }
};

struct Largest {
  static constexpr std::size_t maxima = 1;
  ULPGATE_PORTABLE double operator()(double x) const { return x; }
};

struct NonFinite {
  static constexpr std::size_t maxima = 0;
  ULPGATE_PORTABLE double operator()(double x) const { return std::abs(x) < infinity ? 0 : 1; }
};

}  // namespace ulpgate::functions

// exp for whole arrays. libm's takes one element at a time, which is most of a softmax's work.
#include <numbers>

#include "reference/numbers/array.h"
#include "reference/numbers/format.h"
#include "reference/numbers/vectorise.h"

namespace ulpgate {
namespace {

/// Adding this rounds to a whole number, which the sum's low bits then hold.
constexpr double integer_shift = 0x1.8p52;

double two_to_the(double whole) {
  return std::bit_cast<double>(std::bit_cast<std::uint64_t>(whole + (integer_shift + 1023)) << 52U);
}

/// Within 1 ULP of the correctly rounded value.
double exponential(double x) {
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

ULPGATE_VECTORISED void exponentiate(const double* in, double* out, Index count) {
  for (Index i = 0; i < count; ++i) {
    out[i] = exponential(in[i]);
  }
}

}  // namespace

Array exp(const Array& a) {
  Array result(a.rows(), a.cols());
  exponentiate(a.data(), result.data(), a.size());
  return result;
}

}  // namespace ulpgate

// For tests: floating-point formats in which MPFR does the rounding. It shares no code with the
// simulator or with reference/numbers/format.h.
#pragma once

#include <cstdint>  // before MPFR, which then declares its functions of intmax_t
//
#include <mpfr.h>

#include "harness/ptx/oracles/bench.h"

namespace ulpgate::ptx::oracles {

struct Rounding {
  std::string name;
  mpfr_rnd_t mode;
};
const std::vector<Rounding>& roundings();

/// An MPFR number that holds any double or 64-bit integer exactly.
class Number {
 public:
  explicit Number(double x, mpfr_prec_t precision = 64);
  explicit Number(Wide x);
  Number(const Number&) = delete;
  Number& operator=(const Number&) = delete;
  ~Number() = default;

  mpfr_ptr get() { return &value_; }

 private:
  __mpfr_struct value_{};
  mp_limb_t limb_ = 0;
};

struct Real {
  std::string_view name;
  unsigned exponent_bits;
  unsigned fraction_bits;

  [[nodiscard]] unsigned bits() const { return 1 + exponent_bits + fraction_bits; }
  [[nodiscard]] int bias() const { return (1 << (exponent_bits - 1)) - 1; }
  [[nodiscard]] double largest() const;
  /// What element number `index` of a word stands for.
  [[nodiscard]] double value(Bits word, unsigned index = 0) const;
  /// Of a value that the format holds. NaN is all ones but the sign.
  [[nodiscard]] Bits bits_of(double x) const;
  [[nodiscard]] double flushed(double x) const;
  /// What `operation` puts in a number of this format. It returns MPFR's ternary value.
  [[nodiscard]] double result_of(const std::function<int(mpfr_ptr)>& operation,
                                 mpfr_rnd_t mode) const;
  [[nodiscard]] double rounded(double x, mpfr_rnd_t mode) const;

  /// Edges, and random values that cancel, tie and underflow far more often than by chance. With
  /// `pairs`, each operand holds two elements.
  [[nodiscard]] Cases cases(bool pairs = false) const;
};

inline constexpr Real f64 = {"f64", 11, 52};
inline constexpr Real f32 = {"f32", 8, 23};
inline constexpr Real f16 = {"f16", 5, 10};
inline constexpr Real bf16 = {"bf16", 8, 7};

/// .sat
double saturated(double x);
/// .relu
double rectified(double x);

/// Code that makes any NaN in %d0 the one of Real::bits_of, since the ISA fixes none for fp64.
inline constexpr std::string_view settle_nan =
    "; setp.nan.f64 %p7, %d0, %d0; selp.b64 %d0, 0x7fffffffffffffff, %d0, %p7";

}  // namespace ulpgate::ptx::oracles

// For tests: MPFR as an oracle that shares no code with the project.
#pragma once

#include <mpfr.h>

namespace ulpgate::testing {

/// 256 bits, which is exact enough for any comparison with a double.
class Big {
 public:
  using Unary = int (*)(mpfr_ptr, mpfr_srcptr, mpfr_rnd_t);
  using Binary = int (*)(mpfr_ptr, mpfr_srcptr, mpfr_srcptr, mpfr_rnd_t);

  Big(double x = 0) {  // NOLINT(google-explicit-constructor)
    mpfr_init2(value_, 256);
    mpfr_set_d(value_, x, MPFR_RNDN);
  }
  Big(const Big& other) : Big() { *this = other; }
  Big& operator=(const Big& other) {  // NOLINT(bugprone-unhandled-self-assignment): MPFR allows it
    mpfr_set(value_, other.value_, MPFR_RNDN);
    return *this;
  }
  ~Big() { mpfr_clear(value_); }

  [[nodiscard]] Big apply(Unary function) const {
    Big result;
    function(result.value_, value_, MPFR_RNDN);
    return result;
  }
  [[nodiscard]] double to_double() const { return mpfr_get_d(value_, MPFR_RNDN); }
  [[nodiscard]] float to_float() const { return mpfr_get_flt(value_, MPFR_RNDN); }

  friend Big operator+(const Big& a, const Big& b) { return combine(mpfr_add, a, b); }
  friend Big operator-(const Big& a, const Big& b) { return combine(mpfr_sub, a, b); }
  friend Big operator*(const Big& a, const Big& b) { return combine(mpfr_mul, a, b); }
  friend Big operator/(const Big& a, const Big& b) { return combine(mpfr_div, a, b); }

 private:
  static Big combine(Binary function, const Big& a, const Big& b) {
    Big result;
    function(result.value_, a.value_, b.value_, MPFR_RNDN);
    return result;
  }

  mpfr_t value_;
};

}  // namespace ulpgate::testing

#include "harness/ptx/oracles/real.h"

#include <algorithm>
#include <cmath>

#include "reference/numbers/random.h"

namespace ulpgate::ptx::oracles {
namespace {

std::vector<Bits> edges_of(const Real& real) {
  const Bits one = real.bits_of(1);
  const Bits unit = Bits{1} << real.fraction_bits;
  const Bits infinite = real.bits_of(INFINITY);
  const Bits half_ulp = one - (real.fraction_bits + 1) * unit;
  std::vector<Bits> edges = {0,
                             1,
                             3,
                             unit / 2,
                             unit - 1,
                             unit,
                             unit + 1,
                             half_ulp,
                             half_ulp + 1,
                             one - unit,
                             one - 1,
                             one,
                             one + 1,
                             one + unit / 2,
                             real.bits_of(2.5),
                             real.bits_of(3),
                             infinite - unit,
                             infinite - 1,
                             infinite,
                             infinite + 1,
                             infinite + unit - 1};
  for (std::size_t i = edges.size(); i-- > 0;) {
    edges.push_back(edges[i] | Bits{1} << (real.bits() - 1));
  }
  return edges;
}

/// Random bits, often with a short fraction, and often with an exponent close to `near`.
Bits shaped(const Real& real, Bits word, Bits near) {
  const Bits choice = random_bits(word, 1);
  const Bits fields = Bits{1} << real.exponent_bits;
  const Bits cut = choice % 2 == 0 ? 0 : (choice >> 8U) % real.fraction_bits;
  const Bits fraction = word % (Bits{1} << real.fraction_bits) >> cut << cut;
  const Bits field = choice / 2 % 4 == 0 ? choice >> 16U : near + (choice >> 16U) % 9 - 4;
  return (word >> 63U << real.exponent_bits | field % fields) << real.fraction_bits | fraction;
}

}  // namespace

const std::vector<Rounding>& roundings() {
  static const std::vector<Rounding> all = {
      {"rn", MPFR_RNDN}, {"rz", MPFR_RNDZ}, {"rm", MPFR_RNDD}, {"rp", MPFR_RNDU}};
  return all;
}

Number::Number(double x, mpfr_prec_t precision) {
  static_assert(sizeof limb_ == 8);
  mpfr_custom_init_set(&value_, MPFR_ZERO_KIND, 0, precision, &limb_);
  mpfr_set_d(&value_, x, MPFR_RNDN);
}

Number::Number(Wide x) : Number(0.0) {
  if (x < 0) {
    mpfr_set_sj(&value_, static_cast<std::intmax_t>(x), MPFR_RNDN);
  } else {
    mpfr_set_uj(&value_, static_cast<std::uintmax_t>(x), MPFR_RNDN);
  }
}

double Real::largest() const {
  return value(bits_of(INFINITY) - 1);
}

double Real::value(Bits word, unsigned index) const {
  word >>= index * bits();
  const Bits unit = Bits{1} << fraction_bits;
  const auto field = static_cast<int>(word / unit % (Bits{1} << exponent_bits));
  double magnitude = std::ldexp(static_cast<double>(word % unit + (field == 0 ? 0 : unit)),
                                std::max(field, 1) - bias() - static_cast<int>(fraction_bits));
  if (field == 2 * bias() + 1) {
    magnitude = word % unit == 0 ? INFINITY : NAN;
  }
  return (word >> (bits() - 1)) % 2 == 0 ? magnitude : -magnitude;
}

Bits Real::bits_of(double x) const {
  const Bits negative = Bits{1} << (bits() - 1);
  if (std::isnan(x)) {
    return negative - 1;
  }
  const Bits sign = std::signbit(x) ? negative : 0;
  if (std::isinf(x)) {
    return sign | (negative - (Bits{1} << fraction_bits));
  }
  const int exponent = x == 0 ? 1 - bias() : std::max(std::ilogb(x), 1 - bias());
  const double units = std::ldexp(std::abs(x), static_cast<int>(fraction_bits) - exponent);
  return sign |
         ((static_cast<Bits>(exponent + bias() - 1) << fraction_bits) + static_cast<Bits>(units));
}

double Real::flushed(double x) const {
  return std::abs(x) < std::ldexp(1, 1 - bias()) ? std::copysign(0.0, x) : x;
}

double Real::result_of(const std::function<int(mpfr_ptr)>& operation, mpfr_rnd_t mode) const {
  Number result(0.0, fraction_bits + 1);
  const int ternary = operation(result.get());
  const mpfr_exp_t least = mpfr_get_emin();
  const mpfr_exp_t most = mpfr_get_emax();
  // MPFR's significands lie in [1/2, 1).
  mpfr_set_emin(2 - bias() - static_cast<int>(fraction_bits));
  mpfr_set_emax(bias() + 1);
  mpfr_subnormalize(result.get(), mpfr_check_range(result.get(), ternary, mode), mode);
  mpfr_set_emin(least);
  mpfr_set_emax(most);
  return mpfr_get_d(result.get(), MPFR_RNDN);
}

double Real::rounded(double x, mpfr_rnd_t mode) const {
  return result_of([&](mpfr_ptr y) { return mpfr_set_d(y, x, mode); }, mode);
}

Cases Real::cases(bool pairs) const {
  Cases all = cases_from(edges_of(*this), [this](Operands words) {
    const auto middle = static_cast<Bits>(bias());
    const Bits near = std::array{middle, middle, middle / 2, Bits{2}, words[3] / 8}[words[3] % 5];
    Operands drawn{};
    std::ranges::transform(words, drawn.begin(),
                           [&](Bits word) { return shaped(*this, word, near); });
    if (words[2] % 4 == 0) {
      drawn[2] = bits_of(-rounded(value(drawn[0]) * value(drawn[1]), MPFR_RNDN));
    }
    return drawn;
  });
  const Cases singles = all;
  for (std::size_t i = 0; pairs && i < all.size(); ++i) {
    for (std::size_t operand = 0; operand < all[i].size(); ++operand) {
      all[i][operand] |= singles[all.size() - 1 - i][operand] << bits();
    }
  }
  return all;
}

double saturated(double x) {
  return x > 0 ? std::min(x, 1.0) : 0;
}

double rectified(double x) {
  return x <= 0 ? 0 : x;
}

}  // namespace ulpgate::ptx::oracles

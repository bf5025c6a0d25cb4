#include "reference/numbers/format.h"

#include <gtest/gtest.h>
#include <mpfr.h>

#include <vector>

#include "reference/numbers/random.h"

namespace ulpgate {
namespace {

/// A format as its standard defines it, written out again so that the tests do not trust layout().
struct Definition {
  Format format;
  int exponent_bits;
  int fraction_bits;

  [[nodiscard]] int bias() const { return (1 << (exponent_bits - 1)) - 1; }
  [[nodiscard]] unsigned sign_bit() const { return 1U << (exponent_bits + fraction_bits); }

  [[nodiscard]] double value_of(unsigned bits) const {
    const unsigned magnitude = bits & (sign_bit() - 1);
    const auto exponent = static_cast<int>(magnitude >> fraction_bits);
    const unsigned fraction = magnitude & ((1U << fraction_bits) - 1);
    double value = std::ldexp(fraction + (exponent == 0 ? 0 : 1U << fraction_bits),
                              std::max(exponent, 1) - bias() - fraction_bits);
    if (format == Format::e4m3) {
      value = magnitude == 0x7f ? not_a_number : value;
    } else if (exponent == (1 << exponent_bits) - 1) {
      value = fraction == 0 ? infinity : not_a_number;
    }
    return (bits & sign_bit()) != 0 ? -value : value;
  }

  [[nodiscard]] double rounded_by_mpfr(double x) const {
    const mpfr_exp_t old_least = mpfr_get_emin();
    const mpfr_exp_t old_most = mpfr_get_emax();
    mpfr_t value;
    mpfr_init2(value, fraction_bits + 1);
    const int direction = mpfr_set_d(value, x, MPFR_RNDN);
    mpfr_set_emin(2 - bias() - fraction_bits);
    mpfr_set_emax(bias() + (format == Format::e4m3 ? 2 : 1));
    mpfr_subnormalize(value, mpfr_check_range(value, direction, MPFR_RNDN), MPFR_RNDN);
    const double result = mpfr_get_d(value, MPFR_RNDN);
    mpfr_clear(value);
    mpfr_set_emin(old_least);
    mpfr_set_emax(old_most);
    return format == Format::e4m3 && std::abs(result) > 448 ? not_a_number : result;
  }
};

constexpr std::array<Definition, 4> small_formats = {
    {{Format::fp16, 5, 10}, {Format::bf16, 8, 7}, {Format::e4m3, 4, 3}, {Format::e5m2, 5, 2}}};

bool identical(double a, double b) {
  return std::isnan(a) ? std::isnan(b) : a == b && std::signbit(a) == std::signbit(b);
}

TEST(Formats, EverySmallValueDecodesAndEncodes) {
  for (const Definition& definition : small_formats) {
    const Layout format = layout(definition.format);
    for (unsigned bits = 0; bits < 2 * definition.sign_bit(); ++bits) {
      const double value = definition.value_of(bits);
      ASSERT_TRUE(identical(decode(format, bits), value)) << name_of(definition.format) << bits;
      ASSERT_EQ(encode(format, value), std::isnan(value) ? definition.sign_bit() - 1 : bits);
    }
  }
}

TEST(Rounding, EveryValueMidpointAndNeighbourAgreesWithMpfr) {
  for (const Definition& definition : small_formats) {
    for (unsigned bits = 0; std::isfinite(definition.value_of(bits)); ++bits) {
      const double value = definition.value_of(bits);
      const double next = definition.value_of(bits + 1);
      const double step =
          std::isfinite(next) ? next - value : value - definition.value_of(bits - 1);
      for (const double centre : {value, value + step / 2, -value, -value - step / 2}) {
        for (const double x :
             {centre, std::nextafter(centre, infinity), std::nextafter(centre, -infinity)}) {
          ASSERT_TRUE(identical(round_to(definition.format, x), definition.rounded_by_mpfr(x)))
              << name_of(definition.format) << " at " << std::hexfloat << x;
        }
      }
    }
  }
}

TEST(Rounding, Fp32AgreesWithTheProcessor) {
  const Layout format = layout(Format::fp32);
  for (std::uint64_t i = 0; i < 200000; ++i) {
    const auto bits = static_cast<std::uint32_t>(random_bits(1, i));
    const double value = std::bit_cast<float>(bits);
    ASSERT_TRUE(identical(decode(format, bits), value));
    const double midpoint = (value + std::bit_cast<float>(bits + 1)) / 2;
    for (const double x :
         {midpoint, std::nextafter(midpoint, 0), std::nextafter(midpoint, infinity)}) {
      if (!std::isnan(x)) {
        ASSERT_EQ(encode(format, x), std::bit_cast<std::uint32_t>(static_cast<float>(x))) << x;
      }
    }
  }
}

TEST(Rounding, Bf16RoundsOnceJustAboveAMidpoint) {
  // Going through float would land on the tie, and then round down to even.
  EXPECT_EQ(round_to(Format::bf16, 0x1.0100000000001p0), 0x1.02p0);
}

TEST(Rounding, HugeAndSpecialValues) {
  EXPECT_EQ(round_to(Format::bf16, -1e308), -infinity);
  EXPECT_EQ(round_to(Format::fp16, infinity), infinity);
  EXPECT_EQ(round_to(Format::fp64, 1e308), 1e308);
  EXPECT_EQ(round_to(Format::fp64, 5e-324), 5e-324);
  EXPECT_TRUE(std::isnan(round_to(Format::e4m3, infinity)));
  EXPECT_TRUE(std::isnan(round_to(Format::fp32, not_a_number)));
}

TEST(UlpDistance, CountsTheValuesBetween) {
  for (const Definition& definition : small_formats) {
    const Layout format = layout(definition.format);
    for (unsigned bits = 0; std::isfinite(definition.value_of(bits)); ++bits) {
      const double value = definition.value_of(bits);
      ASSERT_EQ(ulp_distance(format, value, -0.0), bits);
      ASSERT_EQ(ulp_distance(format, -value, definition.value_of(3)), bits + 3);
    }
  }
  EXPECT_EQ(ulp_distance(layout(Format::fp32), 1, 2), 0x1p23);
  EXPECT_EQ(ulp_distance(layout(Format::fp64), 1, 1 + 0x1p-51), 2);
}

TEST(UlpDistance, NanAndInfinityMatchOnlyThemselves) {
  const Layout format = layout(Format::fp16);
  EXPECT_EQ(ulp_distance(format, not_a_number, -not_a_number), 0);
  EXPECT_EQ(ulp_distance(format, infinity, infinity), 0);
  EXPECT_EQ(ulp_distance(format, infinity, 65504), infinity);
  EXPECT_EQ(ulp_distance(format, infinity, -infinity), infinity);
  EXPECT_EQ(ulp_distance(format, not_a_number, infinity), infinity);
  EXPECT_EQ(ulp_distance(format, 1, not_a_number), infinity);
}

TEST(Formats, TakePyTorchsNames) {
  EXPECT_EQ(parse_format("torch.bfloat16"), Format::bf16);
  EXPECT_EQ(parse_format("float8_e4m3fn"), Format::e4m3);
  EXPECT_EQ(parse_format("half"), Format::fp16);
  EXPECT_EQ(parse_format("float8_e4m3fnuz"), std::nullopt);
}

}  // namespace
}  // namespace ulpgate

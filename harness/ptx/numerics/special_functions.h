// The MUFU instructions of an H100's special function unit, bit for bit.
//
// All but tanh take subnormal arguments for zero, and give zero for subnormal results. A NaN here
// is any NaN. Nothing branches on data, so loops over these functions vectorise.
#pragma once

#include <algorithm>
#include <cmath>
#include <limits>

#include "harness/ptx/numerics/special_function_tables.h"

namespace ulpgate::ptx::mufu {

inline constexpr float min_normal = 0x1p-126F;
inline constexpr float infinite = std::numeric_limits<float>::infinity();
inline constexpr float invalid = std::numeric_limits<float>::quiet_NaN();
inline constexpr std::uint32_t fraction_mask = 0x7fffff;

inline std::uint32_t fraction_of(float x) {
  return std::bit_cast<std::uint32_t>(x) & fraction_mask;
}

inline std::int32_t exponent_of(float x) {
  return static_cast<std::int32_t>(std::bit_cast<std::uint32_t>(x) >> 23U & 0xffU) - 127;
}

template <std::size_t Count>
float look_up(const SegmentTable<Count>& table, std::uint32_t position) {
  return static_cast<float>(truncated(interpolate(table, position)));
}

/// For a table whose values all lie in [2^Exponent, 2^(Exponent + 1)).
template <int Exponent, std::size_t Count>
float look_up_in_binade(const SegmentTable<Count>& table, std::uint32_t position) {
  const std::int32_t significand = interpolate_coarsely(table, position) >> (3 + Exponent);
  return std::bit_cast<float>(significand + ((126 + Exponent) << 23));
}

/// x 2^exponent, if that is a normal number.
inline float scaled(float x, std::int32_t exponent) {
  return std::bit_cast<float>(std::bit_cast<std::uint32_t>(x) +
                              (static_cast<std::uint32_t>(exponent) << 23U));
}

inline float reciprocal(float x) {
  const float size = std::abs(x);
  const float found = look_up_in_binade<-1>(reciprocal_table, fraction_of(x) << 1U);
  const float normal = scaled(fraction_of(x) == 0 ? 1 : found, -exponent_of(x));
  const float bounded = size > 0x1p126F ? 0 : normal;
  return std::isnan(x) ? invalid : std::copysign(size < min_normal ? infinite : bounded, x);
}

/// Where x, times a power of 4, lies in [1, 4).
inline std::uint32_t root_position(float x) {
  return (std::bit_cast<std::uint32_t>(x) & 0xffffffU) ^ 0x800000U;
}

inline float rsqrt(float x) {
  const float found = look_up_in_binade<-1>(rsqrt_table, root_position(x));
  const float normal = scaled(root_position(x) == 0 ? 1 : found, -(exponent_of(x) >> 1));
  const float positive = x == infinite ? 0 : normal;
  const float not_zero = x > 0 ? positive : invalid;
  return std::abs(x) < min_normal ? std::copysign(infinite, x) : not_zero;
}

inline float sqrt(float x) {
  const float normal =
      scaled(look_up_in_binade<0>(sqrt_table, root_position(x)), exponent_of(x) >> 1);
  const float positive = x == infinite ? x : normal;
  const float not_zero = x > 0 ? positive : invalid;
  return std::abs(x) < min_normal ? std::copysign(0.0F, x) : not_zero;
}

inline float exp2(float x) {
  const float size = std::abs(x) < 128 ? std::abs(x) : 128;
  const auto fixed = static_cast<std::int32_t>(size * 0x1p23F);
  // A fraction is negated by inverting its bits, which leaves it one unit too low.
  const std::int32_t negated = (fixed & fraction_mask) == 0 ? -fixed : ~fixed;
  const std::int32_t power = x < 0 ? negated : fixed;
  const float normal = scaled(look_up_in_binade<0>(exp2_table, power & fraction_mask), power >> 23);
  const float bounded = x < -126 ? 0 : normal;
  return std::isnan(x) ? invalid : bounded;
}

inline float log2(float x) {
  // The sum has 36 bits after the point. A negative one is negated by inverting them.
  const double fraction = std::floor(interpolate(log2_table, fraction_of(x)) * 0x1p36) * 0x1p-36;
  const double sum = exponent_of(x) + fraction;
  const auto normal = static_cast<float>(truncated(sum < 0 ? sum + 0x1p-36 : sum));
  const float finite = x == 1 ? 0 : normal;
  const float positive = x == infinite ? x : finite;
  const float not_zero = x > 0 ? positive : invalid;
  return std::abs(x) < min_normal ? -infinite : not_zero;
}

/// The sine of |turns| + quarters / 4 whole turns, which it cuts to 25 bits after the point.
inline float sine_of_size(float turns, std::uint32_t quarters) {
  // From 2^23 on, all are whole turns. Comparing bits takes NaN there too.
  const auto size = std::bit_cast<float>(
      std::min(std::bit_cast<std::int32_t>(std::abs(turns)), std::bit_cast<std::int32_t>(0x1p23F)));
  const float part = size - static_cast<float>(static_cast<std::int32_t>(size));
  const auto fixed = static_cast<std::uint32_t>(static_cast<std::int32_t>(part * 0x1p25F));
  const std::uint32_t angle = fixed + (quarters << 23U);
  const std::uint32_t mirrored = angle ^ (0U - (angle >> 23U & 1U));
  const float found = look_up(sine_table, mirrored & fraction_mask);
  const auto finite =
      std::bit_cast<float>(std::bit_cast<std::uint32_t>(found) | angle >> 24U << 31U);
  // The factor is NaN if `turns` is not finite.
  return finite * (turns * 0 + 1);
}

inline float sin(float turns) {
  return sine_of_size(turns, 0) * std::copysign(1.0F, turns);
}

inline float cos(float turns) {
  return sine_of_size(turns, 1);
}

/// The segments of tanh on one binade.
struct Binade {
  std::uint32_t first;
  std::uint32_t index_bits;
};

inline constexpr auto tanh_binades = [] {
  std::array<Binade, 11> binades{};
  std::uint32_t first = 0;
  std::size_t at = 0;
  for (const std::uint32_t index_bits : {0, 0, 0, 1, 1, 2, 2, 2, 3, 4, 3}) {
    binades[at++] = {first, index_bits};
    first += 1U << index_bits;
  }
  return binades;
}();

inline float tanh(float x) {
  const std::int32_t binade = std::min(std::max(exponent_of(x) + 8, 0), 10);
  const std::uint32_t within =
      fraction_of(x) >> (23 - offset_bits - tanh_binades[binade].index_bits);
  const float found = look_up(tanh_table, (tanh_binades[binade].first << offset_bits) + within);
  const float not_small = std::copysign(std::abs(x) < 8 ? found : 1, x);
  return std::abs(x) >= 0x1p-8F ? not_small : x;
}

/// RCP64H, or RSQ64H if `OfRoot`: from the upper word of a double to that of the result. They are
/// the fp32 functions with a wider exponent, and 20 bits of fraction.
template <bool OfRoot>
std::uint32_t upper_word_reciprocal(std::uint32_t word) {
  constexpr std::uint32_t infinite_word = 0x7ff00000;
  const std::uint32_t sign = word & 0x80000000U;
  const std::uint32_t size = word ^ sign;
  const std::int32_t exponent = static_cast<std::int32_t>(size >> 20U) - 1023;
  const auto significand = std::bit_cast<float>(0x3f800000U | (size & 0xfffffU) << 3U);
  const float found = OfRoot ? rsqrt(scaled(significand, exponent & 1)) : reciprocal(significand);
  const std::int32_t rebias = 1023 - 127 - (OfRoot ? exponent >> 1 : exponent);
  const std::int32_t normal = (std::bit_cast<std::int32_t>(found) >> 3) + rebias * (1 << 20);
  const std::uint32_t bounded = size == infinite_word || normal < (1 << 20) ? 0 : normal;
  const bool is_invalid = size > infinite_word || (OfRoot && sign != 0);
  const std::uint32_t not_zero = is_invalid ? 0x7fffffffU : sign | bounded;
  return exponent == -1023 ? sign | infinite_word : not_zero;
}

}  // namespace ulpgate::ptx::mufu

// Floating-point formats: rounding from fp64, bit patterns, and distances in ULP.
// The inline functions have no data-dependent branches, so loops over them vectorise.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <optional>
#include <string_view>

#include "reference/numbers/portable.h"

namespace ulpgate {

/// Those from `boolean` on are for masks, indices and quantised codes. They have a width, and no
/// `layout`. An e2m1 takes a byte here, and is packed only for files and kernels.
enum class Format : std::uint8_t {
  fp64,
  fp32,
  fp16,
  bf16,
  e4m3,
  e5m2,
  boolean,
  int32,
  int64,
  e2m1,
  e8m0,
  int8
};
inline constexpr std::size_t format_count = static_cast<std::size_t>(Format::int8) + 1;

constexpr bool is_real(Format format) {
  return format < Format::boolean;
}

/// The real ones.
inline constexpr std::array all_formats = {Format::fp64, Format::fp32, Format::fp16,
                                           Format::bf16, Format::e4m3, Format::e5m2};
inline constexpr double infinity = std::numeric_limits<double>::infinity();
inline constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

/// 2^exponent, for the exponents of normal doubles.
constexpr double power_of_two(int exponent) {
  return std::bit_cast<double>(static_cast<std::uint64_t>(exponent + 1023) << 52U);
}

struct Layout {
  int bits;
  int fraction_bits;
  int min_exponent;  ///< of a normal number
  double largest;    ///< finite value
  bool has_infinity;
};

constexpr Layout layout(Format format) {
  constexpr std::array<Layout, all_formats.size()> layouts = {{
      {64, 52, -1022, std::numeric_limits<double>::max(), true},
      {32, 23, -126, 0x1.fffffep127, true},
      {16, 10, -14, 65504, true},
      {16, 7, -126, 0x1.fep127, true},
      {8, 3, -6, 448, false},
      {8, 2, -14, 57344, true},
  }};
  return layouts[static_cast<std::size_t>(format)];
}

/// The tensor cores' input format for fp32 data. It is never a storage format.
inline constexpr Layout tf32_layout = {19, 10, -126, 0x1.ffcp127, true};

/// fp4. It has no NaN, so clamp a value before you round it.
constexpr Layout e2m1_layout() {
  return {4, 1, 0, 6, false};
}

constexpr std::size_t bytes_of(Format format) {
  constexpr std::array<std::size_t, format_count> widths = {8, 4, 2, 2, 1, 1, 1, 4, 8, 1, 1, 1};
  return widths[static_cast<std::size_t>(format)];
}

std::string_view name_of(Format format);

/// Takes our names, and PyTorch's with or without "torch.".
std::optional<Format> parse_format(std::string_view name);

/// The spacing of the format's values at x. It keeps growing past the largest finite value.
ULPGATE_PORTABLE inline double ulp_at(const Layout& format, double x) {
  const double binade = std::bit_cast<double>(std::bit_cast<std::uint64_t>(x) & (0x7ffULL << 52U));
  return std::max(binade, power_of_two(format.min_exponent)) * power_of_two(-format.fraction_bits);
}

/// Rounds once, to nearest with ties to even. Overflow gives infinity, or NaN in e4m3.
ULPGATE_PORTABLE inline double round_to(const Layout& format, double x) {
  // The sum's last place is the format's, so the addition itself does the rounding.
  const double magnitude = std::abs(x);
  const double shift = ulp_at(format, std::min(magnitude, 0x1p900)) * 0x1p52;
  const double rounded = format.bits == 64 ? magnitude : (magnitude + shift) - shift;
  const double overflow = format.has_infinity ? infinity : not_a_number;
  return std::copysign(rounded > format.largest ? overflow : rounded, x);
}

inline double round_to(Format format, double x) {
  return round_to(layout(format), x);
}

/// How many positive values of the format are at most |x|, for an x that it can hold.
/// For a finite x this is also its bit pattern without the sign.
ULPGATE_PORTABLE inline std::uint64_t rank_of(const Layout& format, double x) {
  const double magnitude = std::abs(x);
  if (format.bits == 64) {
    return std::bit_cast<std::uint64_t>(magnitude);
  }
  const double smallest_normal = power_of_two(format.min_exponent);
  const double capped = std::min(magnitude, format.largest + ulp_at(format, format.largest));
  const bool subnormal = capped < smallest_normal;
  const auto bits = std::bit_cast<std::uint64_t>(capped + (subnormal ? smallest_normal : 0.0));
  const auto base = std::bit_cast<std::uint64_t>(subnormal ? smallest_normal : smallest_normal / 2);
  return (bits - base) >> static_cast<unsigned>(52 - format.fraction_bits);
}

/// The bits of x rounded once. Every NaN becomes the positive all-ones NaN that GPUs produce.
ULPGATE_PORTABLE inline std::uint64_t encode(const Layout& format, double x) {
  const double rounded = round_to(format, x);
  const std::uint64_t sign_bit = 1ULL << static_cast<unsigned>(format.bits - 1);
  const std::uint64_t sign = (std::bit_cast<std::uint64_t>(rounded) >> 63U)
                             << static_cast<unsigned>(format.bits - 1);
  return std::isnan(rounded) ? sign_bit - 1 : sign | rank_of(format, rounded);
}

ULPGATE_PORTABLE inline double decode(const Layout& format, std::uint64_t bits) {
  if (format.bits == 64) {
    return std::bit_cast<double>(bits);
  }
  const auto sign_position = static_cast<unsigned>(format.bits - 1);
  const std::uint64_t rank = bits & ((1ULL << sign_position) - 1);
  const double smallest_normal = power_of_two(format.min_exponent);
  const double as_normal =
      std::bit_cast<double>((rank << static_cast<unsigned>(52 - format.fraction_bits)) +
                            std::bit_cast<std::uint64_t>(smallest_normal / 2));
  const double finite = as_normal < smallest_normal ? 2 * as_normal - smallest_normal : as_normal;
  const double first_beyond = format.largest + ulp_at(format, format.largest);
  const double beyond = format.has_infinity ? infinity : not_a_number;
  const double special = finite == first_beyond ? beyond : not_a_number;
  const double magnitude = finite > format.largest ? special : finite;
  return std::bit_cast<double>(std::bit_cast<std::uint64_t>(magnitude) |
                               ((bits >> sign_position) << 63U));
}

/// The scale of the microscaling formats: 2^(bits - 127), or NaN.
ULPGATE_PORTABLE inline double decode_e8m0(std::uint8_t bits) {
  return bits == 255 ? not_a_number : power_of_two(bits - 127);
}

/// Of the largest such scale that is at most x, or else of the smallest.
inline std::uint8_t encode_e8m0(double x) {
  return static_cast<std::uint8_t>(
      std::isfinite(x) ? std::ilogb(std::clamp(x, 0x1p-127, 0x1p127)) + 127 : 255);
}

/// Equal, or both NaN.
ULPGATE_PORTABLE inline bool is_same(double a, double b) {
  const bool neither_is_a_number = std::isnan(a) && std::isnan(b);
  return a == b || neither_is_a_number;
}

/// The larger of the two, or NaN if either is.
ULPGATE_PORTABLE inline double larger(double a, double b) {
  const double ordered = b > a ? b : a;
  return std::isnan(b) ? b : ordered;
}

/// How many steps of the format lie between two of its values. +0 and -0 are 0 apart. A NaN is at
/// no distance from a NaN, an infinity from itself, and both are infinitely far from all else.
ULPGATE_PORTABLE inline double ulp_distance(const Layout& format, double a, double b) {
  const std::uint64_t rank_a = rank_of(format, a);
  const std::uint64_t rank_b = rank_of(format, b);
  const bool are_opposite = (std::bit_cast<std::int64_t>(a) ^ std::bit_cast<std::int64_t>(b)) < 0;
  const std::uint64_t nearer = rank_a < rank_b ? rank_a : rank_b;
  const std::uint64_t steps = rank_a + rank_b - (are_opposite ? 0 : 2 * nearer);
  // Few vector units convert 64-bit integers.
  const double counted = format.bits == 64
                             ? static_cast<double>(steps)
                             : std::bit_cast<double>(steps | 0x433ULL << 52U) - 0x1p52;
  const double apart = std::abs(a) / 2 + std::abs(b) / 2 < infinity ? counted : infinity;
  return is_same(a, b) ? 0 : apart;
}

}  // namespace ulpgate

// The quadratic interpolator inside a GPU's special function unit (Oberman and Siu, 2005).
//
// The upper bits of an argument pick a segment of a table, and the next 17 are the offset in it.
// The widths here were inferred from an H100's results. Every sum is exact in a double.
#pragma once

#include <array>
#include <bit>
#include <cstdint>

namespace ulpgate::ptx {

/// constant / 2^26 + (linear t + quadratic t^2) / 2^24, for t in [0, 1).
struct Segment {
  std::int32_t constant;
  std::int32_t linear;
  std::int32_t quadratic;
};

template <std::size_t Count>
struct SegmentTable {
  std::int32_t bias;  ///< added to every sum, in units of 2^-41
  std::array<Segment, Count> segments;
};

inline constexpr unsigned offset_bits = 17;

/// offset^2 / 2^19. The squarer leaves out each partial product that is worth less than 1.
inline std::int32_t truncated_square(std::uint32_t offset) {
  // The lowest two bits are in none that is left, and 16 bits vectorise twice as widely.
  using U16 = std::uint16_t;
  const auto upper = static_cast<U16>(offset >> 2U);
  U16 sum = 0;
#pragma GCC unroll 8
  for (unsigned bit = 8; bit < offset_bits - 2; ++bit) {
    const auto with_lower_bits = static_cast<U16>((upper & ((1U << bit) - 1)) >> (14 - bit));
    const auto row = static_cast<U16>(with_lower_bits + (1U << (2 * bit - 15)));
    sum = static_cast<U16>(sum + static_cast<U16>(row * (upper >> bit & 1U)));
  }
  return sum;
}

/// `position` is the number of a segment, followed by the offset.
template <std::size_t Count>
double interpolate(const SegmentTable<Count>& table, std::uint32_t position) {
  const std::uint32_t offset = position & ((1U << offset_bits) - 1);
  const auto index = static_cast<std::int32_t>(position >> offset_bits);
  const double constant = table.segments[index].constant;
  const double linear = table.segments[index].linear;
  const double quadratic = table.segments[index].quadratic;
  const double slopes =
      linear * static_cast<std::int32_t>(offset) + quadratic * (4 * truncated_square(offset));
  return constant * 0x1p-26 + (slopes + table.bias) * 0x1p-41;
}

/// The same sum, rounded down to units of 2^-26, in 32-bit arithmetic. That is quicker, and holds
/// for the tables whose linear terms are below 2^19, and quadratic ones below 2^12.
template <std::size_t Count>
std::int32_t interpolate_coarsely(const SegmentTable<Count>& table, std::uint32_t position) {
  const std::uint32_t offset = position & ((1U << offset_bits) - 1);
  const auto index = static_cast<std::int32_t>(position >> offset_bits);
  const std::int32_t linear = table.segments[index].linear;
  const std::int32_t low = linear * static_cast<std::int32_t>(offset & 0x7ffU) + table.bias +
                           table.segments[index].quadratic * 4 * truncated_square(offset);
  const std::int32_t high = linear * static_cast<std::int32_t>(offset >> 11U);
  return table.segments[index].constant + ((high + (low >> 11)) >> 4);
}

/// x cut to the 24 bits of a float's significand. The unit never rounds.
inline double truncated(double x) {
  return std::bit_cast<double>(std::bit_cast<std::uint64_t>(x) >> 29U << 29U);
}

}  // namespace ulpgate::ptx

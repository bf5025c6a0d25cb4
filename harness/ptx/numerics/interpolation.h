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
  std::uint32_t sum = 0;
#pragma GCC unroll 8
  for (unsigned bit = 10; bit < offset_bits; ++bit) {
    const std::uint32_t with_lower_bits = (offset & ((1U << bit) - 1)) >> (18 - bit);
    const std::uint32_t with_itself = 1U << (2 * bit - 19);
    sum += (0U - (offset >> bit & 1U)) & (with_lower_bits + with_itself);
  }
  return static_cast<std::int32_t>(sum);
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

/// x cut to the 24 bits of a float's significand. The unit never rounds.
inline double truncated(double x) {
  return std::bit_cast<double>(std::bit_cast<std::uint64_t>(x) >> 29U << 29U);
}

}  // namespace ulpgate::ptx

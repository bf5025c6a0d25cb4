// A block of the tensor cores' terms in fp32 arithmetic, for values that are not near the ends of
// its range. Then a product is exact, and so is its alignment.
#pragma once

#include <algorithm>
#include <bit>
#include <cstring>

#include "harness/ptx/numerics/tensor_core.h"

namespace ulpgate::ptx::float_blocks {

inline constexpr std::size_t register_lanes = 32;
inline constexpr std::uint32_t exponent_bits = 0x7f800000;
inline constexpr std::uint32_t sign_bit = 0x80000000;

// Within these, no product, scale or sum leaves the normal range.
inline constexpr float factor_range = 0x1p50F;
inline constexpr float sum_range = 0x1p100F;

inline float as_float(std::uint32_t bits) {
  return std::bit_cast<float>(bits);
}

inline std::uint32_t bits_of(float x) {
  return std::bit_cast<std::uint32_t>(x);
}

/// 1 unless x is zero, or from `least` up to below `beyond` in magnitude.
inline std::uint32_t is_outside(float x, float least, float beyond) {
  const std::uint32_t magnitude = bits_of(x) & ~sign_bit;
  return magnitude != 0 && magnitude - bits_of(least) >= bits_of(beyond) - bits_of(least) ? 1 : 0;
}

/// Values, and the powers of two that align them: 0 for a zero.
template <std::size_t Size>
struct FloatFactors {
  alignas(64) std::array<float, Size> value;
  alignas(64) std::array<float, Size> power;
};

/// Two registers hold a line of 16 rows in each lane of a group of four.
using Lines = std::array<std::array<std::uint32_t, tile_rows>, 4>;

inline void to_lines(const std::uint32_t* upper, const std::uint32_t* lower, Lines& lines) {
  alignas(64) std::array<std::uint32_t, 2 * register_lanes> both;
  std::memcpy(both.data(), upper, register_lanes * 4);
  std::memcpy(both.data() + register_lanes, lower, register_lanes * 4);
#pragma GCC unroll 1
  for (std::size_t row = 0; row < tile_rows; ++row) {
    for (std::size_t turn = 0; turn < 4; ++turn) {
      lines[turn][row] = both[4 * row + turn];
    }
  }
}

inline void from_lines(const Lines& lines, std::uint32_t* upper, std::uint32_t* lower) {
  alignas(64) std::array<std::uint32_t, 2 * register_lanes> both;
#pragma GCC unroll 1
  for (std::size_t row = 0; row < tile_rows; ++row) {
    for (std::size_t turn = 0; turn < 4; ++turn) {
      both[4 * row + turn] = lines[turn][row];
    }
  }
  std::memcpy(upper, both.data(), register_lanes * 4);
  std::memcpy(lower, both.data() + register_lanes, register_lanes * 4);
}

inline std::uint32_t are_sums_outside(const std::array<Lines, 2>& sums) {
  std::uint32_t outside = 0;
  for (std::size_t i = 0; i < tile_rows * tile_cols; ++i) {
    outside |= is_outside(reinterpret_cast<const float*>(&sums)[i], 1 / sum_range, sum_range);
  }
  return outside;
}

/// Cuts toward zero to fp32's 24 bits.
inline float truncated(std::int32_t magnitude) {
  const auto nearest = static_cast<float>(magnitude);
  return as_float(bits_of(nearest) - (static_cast<std::int32_t>(nearest) > magnitude ? 1 : 0));
}

/// Adds one block to one column, from the piece `first` on. A piece is 4 terms, as [term][row] in a
/// and as [col][term] in b. Returns 1 if a sum is too large for this way. Sums that are
/// fp16 values come out rounded to odd, for the caller to round.
template <std::size_t Pieces, bool HalfSums = false, class Left, class Right>
std::uint32_t add_block(const Left& a, const Right& b, std::size_t first, std::size_t col,
                        int kept_bits, std::array<std::uint32_t, tile_rows>& sums) {
  constexpr std::int32_t most = 0x70000000;  // leaves room for the accumulator
  const std::uint32_t shift = static_cast<std::uint32_t>(kept_bits) << 23U;
  std::uint32_t outside = 0;
#pragma GCC unroll 1
  for (std::size_t row = 0; row < tile_rows; ++row) {
    const auto left = [&](std::size_t k) { return (first * 4 + k) * tile_rows + row; };
    const auto right = [&](std::size_t k) {
      return (first + k / 4) * 4 * tile_cols + 4 * col + k % 4;
    };
    // Positive floats compare as their bits do.
    std::uint32_t top = std::max(sums[row] & exponent_bits, bits_of(1 / sum_range));
    if constexpr (HalfSums) {
      // fp16's subnormals are not normalised, and Hopper aligns to no less than 2^-21.
      top = std::max(top, bits_of((sums[row] & ~sign_bit) == 0 ? 0x1p-21F : 0x1p-14F));
    }
#pragma GCC unroll 32
    for (std::size_t k = 0; k < 4 * Pieces; ++k) {
      top = std::max(top, bits_of(a.power[left(k)] * b.power[right(k)]));
    }
    const float scale = as_float(2 * bits_of(1) - top + shift);
    std::int32_t products = 0;
#pragma GCC unroll 32
    for (std::size_t k = 0; k < 4 * Pieces; ++k) {
      products += static_cast<std::int32_t>(a.value[left(k)] * b.value[right(k)] * scale);
    }
    const std::int32_t bounded = std::min(std::max(products, -most), most);
    const std::int32_t total = bounded + static_cast<std::int32_t>(as_float(sums[row]) * scale);
    outside |= bounded != products ? 1 : 0;
    const float cut = truncated(std::abs(total));
    const std::uint32_t odd = HalfSums && static_cast<std::int32_t>(cut) != std::abs(total) ? 1 : 0;
    sums[row] =
        bits_of(cut * as_float(top - shift)) | odd | (static_cast<std::uint32_t>(total) & sign_bit);
  }
  return outside;
}

}  // namespace ulpgate::ptx::float_blocks

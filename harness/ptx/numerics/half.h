// fp16 and bf16 values as bit patterns in the low half of a word. Nothing here branches on data, so
// loops over these functions vectorise. They need the host's rounding to be to nearest.
#pragma once

#include <bit>
#include <cstdint>
#include <type_traits>

#include "reference/numbers/format.h"

namespace ulpgate::ptx {

template <Format Of>
float from_half(std::uint32_t bits) {
  if constexpr (Of == Format::bf16) {
    return std::bit_cast<float>(bits << 16U);
  } else {
    const std::uint32_t rank = bits & 0x7fffU;
    const std::uint32_t rebias = rank < 0x7c00U ? 127U - 15 : 255U - 31;
    const float subnormal = static_cast<float>(static_cast<std::int32_t>(rank)) * 0x1p-24F;
    const std::uint32_t magnitude =
        rank < 0x400U ? std::bit_cast<std::uint32_t>(subnormal) : (rank << 13U) + (rebias << 23U);
    return std::bit_cast<float>((bits & 0x8000U) << 16U | magnitude);
  }
}

/// To nearest, with ties to even. Every NaN becomes the GPU's.
template <Format Of>
std::uint32_t to_half(float x) {
  const auto bits = std::bit_cast<std::uint32_t>(x);
  std::uint32_t rounded = 0;
  if constexpr (Of == Format::bf16) {
    rounded = (bits + 0x7fffU + (bits >> 16U & 1U)) >> 16U;
  } else {
    const std::uint32_t rebiased = (bits & 0x7fffffffU) - ((127U - 15) << 23U);
    const std::uint32_t normal = (rebiased + 0xfffU + (bits >> 13U & 1U)) >> 13U;
    // The last place of 0.5 is that of a subnormal, so the addition does the rounding.
    const std::uint32_t subnormal =
        std::bit_cast<std::uint32_t>(std::abs(x) + 0.5F) - std::bit_cast<std::uint32_t>(0.5F);
    const std::uint32_t rank = std::abs(x) < 0x1p-14F ? subnormal : normal;
    rounded = (bits >> 16U & 0x8000U) | (rank < 0x7c00U ? rank : 0x7c00U);
  }
  return std::isnan(x) ? 0x7fffU : rounded;
}

/// x + y rounded to odd, which a later rounding to fewer bits cannot take for a tie.
template <class T>
T sum_to_odd(T x, T y) {
  using Bits = std::conditional_t<sizeof(T) == 8, std::uint64_t, std::uint32_t>;
  const T sum = x + y;
  const T of_y = sum - x;
  const T lost = (x - (sum - of_y)) + (y - of_y);
  const auto bits = std::bit_cast<Bits>(sum);
  const Bits overshot = (bits ^ std::bit_cast<Bits>(lost)) >> (8 * sizeof(T) - 1);
  // `lost` is NaN if the sum is not finite.
  return std::abs(lost) > 0 ? std::bit_cast<T>((bits - overshot) | 1U) : sum;
}

/// a b + c, rounded once. A product of fp16 values is exact in float, and one of bf16 in double.
template <Format Of>
std::uint32_t fused_half(std::uint32_t a, std::uint32_t b, std::uint32_t c) {
  if constexpr (Of == Format::fp16) {
    return to_half<Of>(sum_to_odd(from_half<Of>(a) * from_half<Of>(b), from_half<Of>(c)));
  } else {
    const double product = double{from_half<Of>(a)} * from_half<Of>(b);
    const double sum = sum_to_odd<double>(product, from_half<Of>(c));
    return to_half<Of>(static_cast<float>(round_to(layout(Of), sum)));
  }
}

}  // namespace ulpgate::ptx

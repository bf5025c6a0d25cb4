#include "harness/ptx/numerics/quick_product.h"

#include <cstring>

#include "reference/numbers/vectorise.h"

namespace ulpgate::ptx {
namespace {

using U32 = std::uint32_t;
constexpr std::size_t lanes = 32;
constexpr U32 exponent_bits = 0x7f800000;
constexpr U32 sign_bit = 0x80000000;

// Within these, no product, scale or sum leaves the normal range.
constexpr float factor_range = 0x1p50F;
constexpr float sum_range = 0x1p100F;

float as_float(U32 bits) {
  return std::bit_cast<float>(bits);
}

U32 bits_of(float x) {
  return std::bit_cast<U32>(x);
}

/// 1 unless x is zero, or from `least` up to below `beyond` in magnitude.
U32 is_outside(float x, float least, float beyond) {
  const U32 magnitude = bits_of(x) & ~sign_bit;
  return magnitude != 0 && magnitude - bits_of(least) >= bits_of(beyond) - bits_of(least) ? 1 : 0;
}

/// Values, and the powers of two that align them: 0 for a zero.
template <std::size_t Size>
struct FloatFactors {
  alignas(64) std::array<float, Size> value;
  alignas(64) std::array<float, Size> power;

  /// From one element of each of `count` words. Returns 1 if any is out of range.
  template <Format Input>
  U32 take(std::size_t first, const U32* words, std::size_t count, unsigned element) {
    U32 outside = 0;
    for (std::size_t i = 0; i < count; ++i) {
      const U32 high = Input == Format::fp32 ? words[i] & 0xffffe000
                                             : words[i] << (16 - 16 * element) & 0xffff0000;
      const float x = Input == Format::fp16
                          ? as_float((high & sign_bit) | (high & ~sign_bit) >> 3U) * 0x1p112F
                          : as_float(high);
      const float binade = as_float(bits_of(x) & exponent_bits);
      value[first + i] = x;
      // fp16's subnormals are not normalised.
      power[first + i] = Input == Format::fp16 && x != 0 ? std::max(binade, 0x1p-14F) : binade;
      outside |= is_outside(x, 1 / factor_range, Input == Format::fp16 ? 0x1p16F : factor_range);
    }
    return outside;
  }
};

/// Two registers hold a line of 16 rows in each lane of a group of four.
using Lines = std::array<std::array<U32, tile_rows>, 4>;

void to_lines(const U32* upper, const U32* lower, Lines& lines) {
  alignas(64) std::array<U32, 2 * lanes> both;
  std::memcpy(both.data(), upper, lanes * 4);
  std::memcpy(both.data() + lanes, lower, lanes * 4);
#pragma GCC unroll 1
  for (std::size_t row = 0; row < tile_rows; ++row) {
    for (std::size_t turn = 0; turn < 4; ++turn) {
      lines[turn][row] = both[4 * row + turn];
    }
  }
}

void from_lines(const Lines& lines, U32* upper, U32* lower) {
  alignas(64) std::array<U32, 2 * lanes> both;
#pragma GCC unroll 1
  for (std::size_t row = 0; row < tile_rows; ++row) {
    for (std::size_t turn = 0; turn < 4; ++turn) {
      both[4 * row + turn] = lines[turn][row];
    }
  }
  std::memcpy(upper, both.data(), lanes * 4);
  std::memcpy(lower, both.data() + lanes, lanes * 4);
}

/// Cuts toward zero to fp32's 24 bits.
float truncated(std::int32_t magnitude) {
  const auto nearest = static_cast<float>(magnitude);
  return as_float(bits_of(nearest) - (static_cast<std::int32_t>(nearest) > magnitude ? 1 : 0));
}

/// The order of a block's terms does not matter, so they stay as the registers have them. A piece
/// is one element of one register: 4 terms, as [term][row] in a and as [col][term] in b.
constexpr std::size_t max_pieces = 4;
using Left = FloatFactors<max_pieces * 4 * tile_rows>;
using Right = FloatFactors<max_pieces * lanes>;

/// Adds one block to one column. Returns 1 if a sum is too large for this way.
template <std::size_t Pieces>
U32 add_block(const Left& a, const Right& b, std::size_t first, std::size_t col, int kept_bits,
              std::array<U32, tile_rows>& sums) {
  constexpr std::int32_t most = 0x70000000;  // leaves room for the accumulator
  const U32 shift = static_cast<U32>(kept_bits) << 23U;
  U32 outside = 0;
#pragma GCC unroll 1
  for (std::size_t row = 0; row < tile_rows; ++row) {
    const auto left = [&](std::size_t k) { return (first * 4 + k) * tile_rows + row; };
    const auto right = [&](std::size_t k) { return (first + k / 4) * lanes + 4 * col + k % 4; };
    // Positive floats compare as their bits do.
    U32 top = std::max(sums[row] & exponent_bits, bits_of(1 / sum_range));
#pragma GCC unroll 16
    for (std::size_t k = 0; k < 4 * Pieces; ++k) {
      top = std::max(top, bits_of(a.power[left(k)] * b.power[right(k)]));
    }
    const float scale = as_float(2 * bits_of(1) - top + shift);
    std::int32_t products = 0;
#pragma GCC unroll 16
    for (std::size_t k = 0; k < 4 * Pieces; ++k) {
      products += static_cast<std::int32_t>(a.value[left(k)] * b.value[right(k)] * scale);
    }
    const std::int32_t bounded = std::min(std::max(products, -most), most);
    const std::int32_t total = bounded + static_cast<std::int32_t>(as_float(sums[row]) * scale);
    outside |= bounded != products ? 1 : 0;
    sums[row] = bits_of(truncated(std::abs(total)) * as_float(top - shift)) |
                (static_cast<U32>(total) & sign_bit);
  }
  return outside;
}

template <Format Input>
bool multiply_as(const TensorCore& core, const Fragments& fragments) {
  constexpr unsigned per_register = Input == Format::fp32 ? 1 : 2;
  U32 outside = 0;
  Left a;
  Right b;
  for (std::size_t i = 0; i < fragments.b_registers; ++i) {
    alignas(64) Lines lines;
    to_lines(fragments.a[2 * i], fragments.a[2 * i + 1], lines);
    for (unsigned element = 0; element < per_register; ++element) {
      const std::size_t piece = i * per_register + element;
      outside |= a.take<Input>(piece * 4 * tile_rows, reinterpret_cast<U32*>(&lines), 4 * tile_rows,
                               element);
      outside |= b.take<Input>(piece * lanes, fragments.b[i], lanes, element);
    }
  }
  // The even columns, and the odd ones.
  alignas(64) std::array<Lines, 2> sums;
  to_lines(fragments.c[0], fragments.c[2], sums[0]);
  to_lines(fragments.c[1], fragments.c[3], sums[1]);
  for (std::size_t i = 0; i < tile_rows * tile_cols; ++i) {
    outside |= is_outside(reinterpret_cast<float*>(&sums)[i], 1 / sum_range, sum_range);
  }
  const bool is_one_block = fragments.b_registers == 2 && core.block_terms == 8 * per_register;
  for (std::size_t i = 0; i < (is_one_block ? 1 : fragments.b_registers) && outside == 0; ++i) {
    for (std::size_t col = 0; col < tile_cols; ++col) {
      std::array<U32, tile_rows>& column = sums[col % 2][col / 2];
      outside |= is_one_block
                     ? add_block<2 * per_register>(a, b, 0, col, core.kept_bits, column)
                     : add_block<per_register>(a, b, i * per_register, col, core.kept_bits, column);
    }
  }
  if (outside == 0) {
    from_lines(sums[0], fragments.d[0], fragments.d[2]);
    from_lines(sums[1], fragments.d[1], fragments.d[3]);
  }
  return outside == 0;
}

ULPGATE_VECTORISED bool multiply_any(const TensorCore& core, const Fragments& fragments) {
  switch (core.input) {
    case Format::fp16:
      return multiply_as<Format::fp16>(core, fragments);
    case Format::bf16:
      return multiply_as<Format::bf16>(core, fragments);
    default:
      return core.input == Format::fp32 && multiply_as<Format::fp32>(core, fragments);
  }
}

}  // namespace

bool multiply_quickly(const TensorCore& core, const Fragments& fragments) {
  return core.accumulator == Format::fp32 && multiply_any(core, fragments);
}

}  // namespace ulpgate::ptx

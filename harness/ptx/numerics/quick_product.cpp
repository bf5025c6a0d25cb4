#include "harness/ptx/numerics/quick_product.h"

#include <cstring>

#include "harness/ptx/numerics/float_blocks.h"
#include "reference/numbers/vectorise.h"

namespace ulpgate::ptx {
namespace {

using namespace float_blocks;
using U32 = std::uint32_t;
constexpr std::size_t lanes = 32;

/// From one element of each of `count` words. Returns 1 if any is out of range.
template <Format Input, std::size_t Size>
U32 take_factors(FloatFactors<Size>& factors, std::size_t first, const U32* words,
                 std::size_t count, unsigned element) {
  U32 outside = 0;
  for (std::size_t i = 0; i < count; ++i) {
    const U32 high = Input == Format::fp32 ? words[i] & 0xffffe000
                                           : words[i] << (16 - 16 * element) & 0xffff0000;
    const float x = Input == Format::fp16
                        ? as_float((high & sign_bit) | (high & ~sign_bit) >> 3U) * 0x1p112F
                        : as_float(high);
    const float binade = as_float(bits_of(x) & exponent_bits);
    factors.value[first + i] = x;
    // fp16's subnormals are not normalised.
    factors.power[first + i] =
        Input == Format::fp16 && x != 0 ? std::max(binade, 0x1p-14F) : binade;
    outside |= is_outside(x, 1 / factor_range, Input == Format::fp16 ? 0x1p16F : factor_range);
  }
  return outside;
}

/// The order of a block's terms does not matter, so they stay as the registers have them. A piece
/// is one element of one register.
constexpr std::size_t max_pieces = 4;
using Left = FloatFactors<max_pieces * 4 * tile_rows>;
using Right = FloatFactors<max_pieces * lanes>;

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
      outside |= take_factors<Input>(a, piece * 4 * tile_rows, reinterpret_cast<U32*>(&lines),
                                     4 * tile_rows, element);
      outside |= take_factors<Input>(b, piece * lanes, fragments.b[i], lanes, element);
    }
  }
  // The even columns, and the odd ones.
  alignas(64) std::array<Lines, 2> sums;
  to_lines(fragments.c[0], fragments.c[2], sums[0]);
  to_lines(fragments.c[1], fragments.c[3], sums[1]);
  outside |= are_sums_outside(sums);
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

#include "harness/ptx/numerics/tensor_core.h"

#include <algorithm>
#include <cstring>

#include "reference/numbers/vectorise.h"

namespace ulpgate::ptx {
namespace {

constexpr std::size_t cells = tile_rows * tile_cols;

// One row of the tile.
using Floats = float __attribute__((vector_size(tile_cols * 4)));
using Integers = std::int32_t __attribute__((vector_size(tile_cols * 4)));

/// The exponent given to zero, so that a zero term never decides the alignment.
constexpr std::int32_t no_exponent = -100000;

/// Finite values as significand x 2^exponent. A subnormal's significand is below 1.
template <std::size_t Size>
struct Parts {
  alignas(32) std::array<float, Size> significand;
  alignas(32) std::array<std::int32_t, Size> exponent;
  bool all_finite;
};

/// `fraction_bits` of each word's fraction count; tf32 ignores the rest.
template <std::size_t Size>
void take_apart(const std::array<std::uint32_t, Size>& words, std::size_t count,
                const Layout& format, int fraction_bits, Parts<Size>& parts) {
  const auto stored_bits = static_cast<unsigned>(format.fraction_bits);
  const auto sign_position = static_cast<unsigned>(format.bits - 1);
  const auto ignored = static_cast<unsigned>(format.fraction_bits - fraction_bits);
  const auto largest = static_cast<std::int32_t>(rank_of(format, format.largest));
  const auto unit = static_cast<float>(power_of_two(-format.fraction_bits));
  const std::int32_t leading_one = 1 << stored_bits;
  std::int32_t beyond = 0;
  for (std::size_t i = 0; i < count; ++i) {
    const auto rank =
        static_cast<std::int32_t>(words[i] & ((1U << sign_position) - 1) & ~((1U << ignored) - 1));
    const std::int32_t field = rank >> stored_bits;
    const std::int32_t whole = (rank & (leading_one - 1)) | (field == 0 ? 0 : leading_one);
    const std::uint32_t sign = words[i] >> sign_position << 31U;
    parts.significand[i] =
        std::bit_cast<float>(std::bit_cast<std::uint32_t>(static_cast<float>(whole) * unit) | sign);
    parts.exponent[i] = rank == 0 ? no_exponent : std::max(field, 1) - 1 + format.min_exponent;
    beyond |= rank > largest ? 1 : 0;
  }
  parts.all_finite = beyond == 0;
}

struct Factors {
  Parts<TileProduct::max_terms * tile_rows> a;
  Parts<TileProduct::max_terms * tile_cols> b;
};

template <class Vector, class T>
void load_row(Vector& vector, const T& first) {
  std::memcpy(&vector, &first, sizeof vector);
}

/// Adds significand x 2^shift, cut toward zero to a whole number. Both products are exact.
void add_aligned(Integers& total, const Floats& significand, const Integers& shift) {
  const Integers power = ((shift < -64 ? -64 : shift) + 127) << 23;
  Floats scale;
  load_row(scale, power);
  total += __builtin_convertvector(significand * scale, Integers);
}

/// The exact sum of one block's aligned terms and accumulator, for every cell.
void sum_block(const TensorCore& core, const Factors& factors, const Parts<cells>& accumulators,
               unsigned first, unsigned last, std::array<double, cells>& sums) {
  // Sixteen products can fill 31 bits, so the accumulator is added apart.
  alignas(32) std::array<std::int32_t, cells> products;
  alignas(32) std::array<std::int32_t, cells> carried;
  alignas(32) std::array<std::int32_t, cells> last_places;
  for (std::size_t row = 0; row < tile_rows; ++row) {
    Integers exponent;
    Floats significand;
    load_row(exponent, accumulators.exponent[row * tile_cols]);
    Integers top = exponent < core.lowest_exponent ? core.lowest_exponent : exponent;
    for (std::size_t k = first; k < last; ++k) {
      load_row(exponent, factors.b.exponent[k * tile_cols]);
      exponent += factors.a.exponent[k * tile_rows + row];
      top = exponent > top ? exponent : top;
    }
    const Integers last_place = top - core.kept_bits;
    Integers total = {};
    for (std::size_t k = first; k < last; ++k) {
      load_row(exponent, factors.b.exponent[k * tile_cols]);
      load_row(significand, factors.b.significand[k * tile_cols]);
      add_aligned(total, significand * factors.a.significand[k * tile_rows + row],
                  exponent + factors.a.exponent[k * tile_rows + row] - last_place);
    }
    std::memcpy(&products[row * tile_cols], &total, sizeof total);
    total = Integers{};
    load_row(exponent, accumulators.exponent[row * tile_cols]);
    load_row(significand, accumulators.significand[row * tile_cols]);
    add_aligned(total, significand, exponent - last_place);
    std::memcpy(&carried[row * tile_cols], &total, sizeof total);
    std::memcpy(&last_places[row * tile_cols], &last_place, sizeof last_place);
  }
  for (std::size_t i = 0; i < cells; ++i) {
    sums[i] = (static_cast<double>(products[i]) + carried[i]) * power_of_two(last_places[i]);
  }
}

/// Cuts toward zero to `fraction_bits`. From 2^128 on, the conversion gives infinity.
std::uint32_t truncated_to_fp32(double sum, int fraction_bits) {
  // Below the normal range, the last place stays where it is.
  const double lift = std::copysign(std::abs(sum) < 0x1p-126 ? 0x1p-126 : 0.0, sum);
  const std::uint64_t kept = ~std::uint64_t{0} << static_cast<unsigned>(52 - fraction_bits);
  const double cut = std::bit_cast<double>(std::bit_cast<std::uint64_t>(sum + lift) & kept) - lift;
  return std::bit_cast<std::uint32_t>(static_cast<float>(std::copysign(cut, sum)));
}

/// Infinities and NaNs follow IEEE 754, whatever the finite terms are.
void apply_special_values(const TensorCore& core, const TileProduct& tile, unsigned first,
                          unsigned last, std::array<double, cells>& sums) {
  const auto factor = [](Format format, std::uint32_t word) {
    return decode(layout(format), format == Format::fp32 ? word & 0xffffe000 : word);
  };
  for (std::size_t i = 0; i < cells; ++i) {
    double plain = decode(layout(core.accumulator), tile.sums[i]);
    for (std::size_t k = first; k < last; ++k) {
      plain += factor(core.input, tile.a[k * tile_rows + i / tile_cols]) *
               factor(core.right, tile.b[k * tile_cols + i % tile_cols]);
    }
    sums[i] = std::isfinite(plain) ? sums[i] : plain;
  }
}

/// A sum that rounds to zero gives +0, whatever its sign.
ULPGATE_VECTORISED void multiply_natively(const TensorCore& core, TileProduct& tile) {
  const Layout input = layout(core.input);
  const Layout output = layout(core.accumulator);
  const Layout right = layout(core.right);
  const int max_bits = tf32_layout.fraction_bits;
  const int result_bits = core.result_bits;
  Factors factors;
  take_apart(tile.a, tile.terms * tile_rows, input, std::min(input.fraction_bits, max_bits),
             factors.a);
  take_apart(tile.b, tile.terms * tile_cols, right, std::min(right.fraction_bits, max_bits),
             factors.b);
  for (unsigned first = 0; first < tile.terms; first += core.block_terms) {
    const unsigned last = std::min(first + core.block_terms, tile.terms);
    Parts<cells> accumulators;
    take_apart(tile.sums, cells, output, output.fraction_bits, accumulators);
    std::array<double, cells> sums;
    sum_block(core, factors, accumulators, first, last, sums);
    if (!factors.a.all_finite || !factors.b.all_finite || !accumulators.all_finite) {
      apply_special_values(core, tile, first, last, sums);
    }
    if (core.accumulator == Format::fp16) {
      std::ranges::transform(sums, tile.sums.begin(), [](double sum) {
        const auto bits = static_cast<std::uint32_t>(encode(layout(Format::fp16), sum));
        return bits == 0x8000 ? 0 : bits;
      });
      continue;
    }
    for (std::size_t i = 0; i < cells; ++i) {
      const std::uint32_t bits = truncated_to_fp32(sums[i], result_bits);
      const std::uint32_t number = bits == 0x80000000 ? 0 : bits;
      tile.sums[i] = std::isnan(sums[i]) ? 0x7fffffff : number;
    }
  }
}

/// One fp16 block over the terms with k mod 4 in {0, 1} from zero, another over the rest, and
/// then an ordinary addition of c.
void multiply_through_fp16(TensorCore core, TileProduct& tile) {
  const auto widening = [](Format from) {
    return [format = layout(from)](std::uint32_t word) {
      return static_cast<std::uint32_t>(encode(layout(Format::fp16), decode(format, word)));
    };
  };
  TileProduct wide{.terms = tile.terms, .a = {}, .b = {}, .sums = {}};
  for (std::size_t k = 0; k < tile.terms; ++k) {
    const std::size_t place = k % 4 / 2 * (tile.terms / 2) + k / 4 * 2 + k % 2;
    std::transform(&tile.a[k * tile_rows], &tile.a[k * tile_rows] + tile_rows,
                   &wide.a[place * tile_rows], widening(core.input));
    std::transform(&tile.b[k * tile_cols], &tile.b[k * tile_cols] + tile_cols,
                   &wide.b[place * tile_cols], widening(core.right));
  }
  core.input = core.right = Format::fp16;
  core.block_terms = tile.terms / 2;
  multiply_natively(core, wide);
  const Layout output = layout(core.accumulator);
  for (std::size_t i = 0; i < cells; ++i) {
    tile.sums[i] = static_cast<std::uint32_t>(
        encode(output, decode(output, tile.sums[i]) + decode(output, wide.sums[i])));
  }
}

}  // namespace

TensorCore tensor_core(int arch, Format input, Format accumulator) {
  const bool hopper = arch >= 90;
  const bool fp8 = layout(input).bits == 8;
  const int floor = (accumulator == Format::fp16 ? -20 : -132) - (hopper ? 1 : 0);
  if (fp8 && !hopper) {
    return {input, accumulator, 16, 13, 13, floor, false};
  }
  const unsigned terms = (hopper ? 16 : 8) / (input == Format::fp32 ? 2 : 1);
  return {input, accumulator, terms, hopper ? 25 : 24, 23, floor, fp8};
}

void multiply(const TensorCore& core, TileProduct& tile) {
  if (core.through_fp16) {
    multiply_through_fp16(core, tile);
  } else {
    multiply_natively(core, tile);
  }
}

}  // namespace ulpgate::ptx

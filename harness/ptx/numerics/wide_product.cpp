#include "harness/ptx/numerics/wide_product.h"

#include <algorithm>
#include <cstring>

#include "harness/ptx/numerics/half.h"
#include "reference/numbers/vectorise.h"

namespace ulpgate::ptx {
namespace {

using namespace float_blocks;
using WideLeft = FloatFactors<line_term_bytes * tile_rows>;

constexpr std::size_t tile_term_bytes = tile_cols * line_term_bytes;

/// One instruction is one block of terms. For fp8 that keeps fewer bits than mma.sync does.
TensorCore wide_core(const WideArithmetic& arithmetic) {
  TensorCore core = tensor_core(90, arithmetic.a, arithmetic.sum);
  core.right = arithmetic.b;
  if (core.through_fp16) {
    core.through_fp16 = false;
    core.block_terms = 32;
    core.kept_bits = core.result_bits = 13;
  }
  return core;
}

void negate(std::span<std::byte> terms, Format format) {
  const std::size_t size = bytes_of(format);
  for (std::size_t last = size - 1; last < terms.size(); last += size) {
    terms[last] ^= std::byte{0x80};
  }
}

/// Calls `body` with a value of the unsigned type that holds a term.
template <class Body>
auto with_term(Format format, Body body) {
  const std::size_t size = bytes_of(format);
  if (size == 1) {
    return body(std::uint8_t{});
  }
  return size == 2 ? body(std::uint16_t{}) : body(std::uint32_t{});
}

/// Returns 1 if any value is beyond the range of the quick way.
template <class Term, std::size_t Count, std::size_t Size>
std::uint32_t take_terms(const std::array<Term, Count>& terms, Format input,
                         FloatFactors<Size>& factors) {
  const Layout format = layout(input);
  constexpr unsigned sign_place = 8 * sizeof(Term) - 1;
  const auto shift = static_cast<unsigned>(23 - format.fraction_bits);
  const auto scale = static_cast<float>(power_of_two(126 + format.min_exponent));
  const auto least_normal = static_cast<float>(power_of_two(format.min_exponent));
  const float beyond =
      std::nextafter(static_cast<float>(std::min<double>(format.largest, factor_range)), sum_range);
  std::uint32_t outside = 0;
  for (std::size_t i = 0; i < Count; ++i) {
    const std::uint32_t word = terms[i];
    const std::uint32_t magnitude = ((word & ~(1U << sign_place)) << shift) & 0xffffe000;
    const float x = as_float(word >> sign_place << 31U | magnitude) * scale;
    factors.value[i] = x;
    // Subnormals are not normalised.
    factors.power[i] = x == 0 ? 0 : std::max(as_float(bits_of(x) & exponent_bits), least_normal);
    outside |= is_outside(x, 1 / factor_range, beyond);
  }
  return outside;
}

/// As add_block wants them: in pieces of four terms, each piece column by column.
ULPGATE_VECTORISED bool take_columns(Format format, WideFactor& b) {
  return with_term(format, [&]<class Term>(Term) {
    constexpr std::size_t piece_bytes = 4 * sizeof(Term);
    std::uint32_t outside = 0;
    for (std::size_t tile = 0; tile < b.tiles.size(); ++tile) {
      alignas(64) std::array<Term, tile_term_bytes / sizeof(Term)> terms;
      for (std::size_t piece = 0; piece < line_term_bytes / piece_bytes; ++piece) {
        for (std::size_t col = 0; col < tile_cols; ++col) {
          std::memcpy(
              &terms[4 * (piece * tile_cols + col)],
              &b.bytes[tile * tile_term_bytes + col * line_term_bytes + piece * piece_bytes],
              piece_bytes);
        }
      }
      outside |= take_terms(terms, format, b.tiles[tile]);
    }
    return outside == 0;
  });
}

ULPGATE_VECTORISED bool take_rows(Format format, const WarpRows& rows, WideLeft& a) {
  return with_term(format, [&]<class Term>(Term) {
    using Terms = std::array<Term, sizeof(WarpRows) / sizeof(Term)>;
    constexpr std::size_t count = line_term_bytes / sizeof(Term);
    const auto by_row = std::bit_cast<Terms>(rows);
    alignas(64) Terms by_term;
    for (std::size_t row = 0; row < tile_rows; ++row) {
      for (std::size_t term = 0; term < count; ++term) {
        by_term[term * tile_rows + row] = by_row[row * count + term];
      }
    }
    return take_terms(by_term, format, a) == 0;
  });
}

/// For one tile's four fp32 registers. Returns false with nothing written if it cannot be done.
template <std::size_t Terms, bool HalfSums>
bool add_to_floats(int kept_bits, const WideLeft& a, const WideFactor::Tile& b,
                   std::uint32_t* registers) {
  // The even columns, and the odd ones.
  alignas(64) std::array<Lines, 2> sums;
  to_lines(registers, registers + 2 * register_lanes, sums[0]);
  to_lines(registers + register_lanes, registers + 3 * register_lanes, sums[1]);
  std::uint32_t outside = are_sums_outside(sums);
  if (outside != 0) {
    return false;
  }
#pragma GCC unroll 1
  for (std::size_t col = 0; col < tile_cols; ++col) {
    outside |= add_block<Terms / 4, HalfSums>(a, b, 0, col, kept_bits, sums[col % 2][col / 2]);
  }
  if (outside != 0) {
    return false;
  }
  from_lines(sums[0], registers, registers + 2 * register_lanes);
  from_lines(sums[1], registers + register_lanes, registers + 3 * register_lanes);
  return true;
}

template <std::size_t Terms>
ULPGATE_VECTORISED bool add_tile_quickly(const TensorCore& core, const WideLeft& a,
                                         const WideFactor::Tile& b, std::uint32_t* registers) {
  if (!add_to_floats<Terms, false>(core.kept_bits, a, b, registers)) {
    return false;
  }
  const std::uint32_t kept = ~0U << static_cast<unsigned>(23 - core.result_bits);
  for (std::size_t i = 0; i < 4 * register_lanes; ++i) {
    registers[i] &= kept;
  }
  return true;
}

/// The same for two registers of fp16 pairs.
template <std::size_t Terms>
ULPGATE_VECTORISED bool add_half_tile_quickly(const TensorCore& core, const WideLeft& a,
                                              const WideFactor::Tile& b, std::uint32_t* registers) {
  alignas(64) std::array<std::uint32_t, 4 * register_lanes> floats;
  for (std::size_t i = 0; i < 4; ++i) {
    for (std::size_t lane = 0; lane < register_lanes; ++lane) {
      floats[i * register_lanes + lane] = bits_of(
          from_half<Format::fp16>(registers[i / 2 * register_lanes + lane] >> (i % 2 * 16)));
    }
  }
  if (!add_to_floats<Terms, true>(core.kept_bits, a, b, floats.data())) {
    return false;
  }
  for (std::uint32_t& bits : floats) {
    bits = to_half<Format::fp16>(as_float(bits));
    bits = bits == 0x8000 ? 0 : bits;
  }
  for (std::size_t i = 0; i < 2; ++i) {
    for (std::size_t lane = 0; lane < register_lanes; ++lane) {
      registers[i * register_lanes + lane] = floats[2 * i * register_lanes + lane] |
                                             floats[(2 * i + 1) * register_lanes + lane] << 16U;
    }
  }
  return true;
}

/// Spreads lines of terms over the [term][Count] layout.
template <std::size_t Count>
void spread(Format format, const std::byte* lines, std::uint32_t* words) {
  with_term(format, [&]<class Term>(Term) {
    for (std::size_t line = 0; line < Count; ++line) {
      std::array<Term, line_term_bytes / sizeof(Term)> terms;
      std::memcpy(&terms, lines + line * line_term_bytes, sizeof terms);
      for (std::size_t term = 0; term < terms.size(); ++term) {
        words[term * Count + line] = terms[term];
      }
    }
  });
}

/// The place of a tile's element [row][col] among its four 32-bit registers.
constexpr std::size_t register_place(std::size_t cell) {
  return (cell / 64 * 2 + cell % 2) * 32 + cell % 64 / 2;
}

/// `tile` has its `a`. Two registers of fp16 pairs lie in the order of the tile itself.
void add_tile(const TensorCore& core, TileProduct& tile, const std::byte* columns,
              std::uint32_t* registers) {
  spread<tile_cols>(core.right, columns, tile.b.data());
  if (core.accumulator == Format::fp16) {
    std::array<std::uint16_t, tile_rows * tile_cols> halves;
    std::memcpy(&halves, registers, sizeof halves);
    std::ranges::copy(halves, tile.sums.begin());
    multiply(core, tile);
    std::ranges::copy(tile.sums, halves.begin());
    std::memcpy(registers, &halves, sizeof halves);
    return;
  }
  for (std::size_t cell = 0; cell < tile.sums.size(); ++cell) {
    tile.sums[cell] = registers[register_place(cell)];
  }
  multiply(core, tile);
  for (std::size_t cell = 0; cell < tile.sums.size(); ++cell) {
    registers[register_place(cell)] = tile.sums[cell];
  }
}

using IntegerLine = std::array<std::int16_t, line_term_bytes>;

template <std::size_t Count>
std::array<IntegerLine, Count> integer_lines(const std::byte* bytes, bool is_signed) {
  const int sign = is_signed ? 0x80 : 0;
  std::array<IntegerLine, Count> lines;
  for (IntegerLine& line : lines) {
    for (std::int16_t& term : line) {
      term = static_cast<std::int16_t>((std::to_integer<int>(*bytes++) ^ sign) - sign);
    }
  }
  return lines;
}

ULPGATE_VECTORISED void multiply_wide_integers(const WideArithmetic& arithmetic, const WarpRows& a,
                                               const WideFactor& b, std::uint32_t* sums) {
  using Kind = WideArithmetic::Kind;
  const auto rows = integer_lines<tile_rows>(a.data(), arithmetic.is_a_signed);
  for (std::size_t tile = 0; tile < b.bytes.size() / tile_term_bytes; ++tile) {
    const auto cols =
        integer_lines<tile_cols>(&b.bytes[tile * tile_term_bytes], arithmetic.is_b_signed);
    for (std::size_t cell = 0; cell < tile_rows * tile_cols; ++cell) {
      const IntegerLine& row = rows[cell / tile_cols];
      const IntegerLine& col = cols[cell % tile_cols];
      std::int32_t products = 0;
      if (arithmetic.kind == Kind::bits) {
        for (std::size_t term = 0; term < line_term_bytes; ++term) {
          products += std::popcount(static_cast<std::uint16_t>(row[term] & col[term]));
        }
      } else {
        for (std::size_t term = 0; term < line_term_bytes; ++term) {
          products += row[term] * col[term];
        }
      }
      std::uint32_t& sum = sums[tile * tile_rows * tile_cols + register_place(cell)];
      const std::int64_t total = std::int64_t{products} + static_cast<std::int32_t>(sum);
      sum = static_cast<std::uint32_t>(arithmetic.kind == Kind::saturating
                                           ? std::clamp<std::int64_t>(total, INT32_MIN, INT32_MAX)
                                           : total);
    }
  }
}

}  // namespace

void WideFactor::assign(const WideArithmetic& arithmetic, std::span<const std::byte> columns,
                        bool negates) {
  bytes.assign(columns.begin(), columns.end());
  if (negates) {
    negate(bytes, arithmetic.b);
  }
  const bool may_be_quick = arithmetic.kind == WideArithmetic::Kind::floating;
  tiles.resize(may_be_quick ? bytes.size() / tile_term_bytes : 0);
  if (!take_columns(arithmetic.b, *this)) {
    tiles.clear();
  }
}

void multiply_wide(const WideArithmetic& arithmetic, WarpRows a, bool negates_a,
                   const WideFactor& b, std::uint32_t* sums) {
  if (arithmetic.kind != WideArithmetic::Kind::floating) {
    multiply_wide_integers(arithmetic, a, b, sums);
    return;
  }
  if (negates_a) {
    negate(a, arithmetic.a);
  }
  const TensorCore core = wide_core(arithmetic);
  WideLeft left;
  const bool is_quick = !b.tiles.empty() && take_rows(arithmetic.a, a, left);
  const auto add_quickly = with_term(arithmetic.a, [&]<class Term>(Term) {
    constexpr std::size_t terms = line_term_bytes / sizeof(Term);
    return arithmetic.sum == Format::fp16 ? &add_half_tile_quickly<terms>
                                          : &add_tile_quickly<terms>;
  });
  TileProduct slow;
  const std::size_t tile_words = tile_rows * tile_cols * bytes_of(arithmetic.sum) / 4;
  for (std::size_t tile = 0; tile < b.bytes.size() / tile_term_bytes; ++tile) {
    std::uint32_t* registers = sums + tile * tile_words;
    if (is_quick && add_quickly(core, left, b.tiles[tile], registers)) {
      continue;
    }
    if (slow.terms == 0) {
      slow.terms = core.block_terms;
      spread<tile_rows>(core.input, a.data(), slow.a.data());
    }
    add_tile(core, slow, &b.bytes[tile * tile_term_bytes], registers);
  }
}

}  // namespace ulpgate::ptx

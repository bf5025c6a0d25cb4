// One warp's part of a wgmma: d = c + a b, for 16 rows and up to 256 columns.
#pragma once

#include <span>
#include <vector>

#include "harness/ptx/numerics/float_blocks.h"

namespace ulpgate::ptx {

/// A row of a or a column of b has so many bytes, in every type.
inline constexpr std::size_t line_term_bytes = 32;
/// Of each lane, if `a` is in registers.
inline constexpr std::size_t factor_registers = 4;

using WarpRows = std::array<std::byte, tile_rows * line_term_bytes>;

struct WideArithmetic {
  /// The two in the middle are for 8-bit integers. `bits` counts those that are set in both.
  enum class Kind : std::uint8_t { floating, wrapping, saturating, bits };

  Kind kind = Kind::floating;
  Format a = Format::fp16;  ///< fp32 means tf32
  Format b = Format::fp16;
  Format sum = Format::fp32;
  bool is_a_signed = false;
  bool is_b_signed = false;
};

/// b, made ready once for the four warps that use it.
struct WideFactor {
  using Tile = float_blocks::FloatFactors<line_term_bytes * tile_cols>;

  std::vector<std::byte> bytes;  ///< column by column
  std::vector<Tile> tiles;       ///< empty if a value is beyond the range of the quick way

  void assign(const WideArithmetic& arithmetic, std::span<const std::byte> columns, bool negates);
};

/// `sums` are the accumulator's registers, each of 32 lanes.
void multiply_wide(const WideArithmetic& arithmetic, WarpRows a, bool negates_a,
                   const WideFactor& b, std::uint32_t* sums);

}  // namespace ulpgate::ptx

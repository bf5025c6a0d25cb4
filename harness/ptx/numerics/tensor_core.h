// The arithmetic of NVIDIA's tensor cores, bit for bit, as Khattak and Mikaitis measured it
// ("Accurate Models of NVIDIA Tensor Cores", doi:10.1145/3830409). docs/simulator.md states it.
#pragma once

#include <array>
#include <cstdint>

#include "reference/numbers/format.h"

namespace ulpgate::ptx {

/// How one arch multiplies one input format. fp32 as the input format means tf32.
struct TensorCore {
  Format input;
  Format accumulator;
  unsigned block_terms;  ///< products that are added at once
  int kept_bits;         ///< fraction bits that survive alignment
  int result_bits;       ///< fraction bits of an fp32 result
  int lowest_exponent;   ///< that terms are aligned to
  bool through_fp16;     ///< fp8 that ptxas builds out of two fp16 instructions
  Format right = input;  ///< of b, which may be the other fp8 format
};

/// For mma.sync on sm_80 and later.
TensorCore tensor_core(int arch, Format input, Format accumulator);

/// d = c + a b for a 16 x 8 tile. All values are bit patterns.
struct TileProduct {
  static constexpr unsigned rows = 16;
  static constexpr unsigned cols = 8;
  static constexpr unsigned max_terms = 32;

  unsigned terms = 0;
  std::array<std::uint32_t, std::size_t{max_terms} * rows> a;  ///< [term][row]
  std::array<std::uint32_t, std::size_t{max_terms} * cols> b;  ///< [term][col]
  std::array<std::uint32_t, std::size_t{rows} * cols> sums;    ///< [row][col]: c, and then d
};

void multiply(const TensorCore& core, TileProduct& tile);

inline constexpr std::size_t tile_rows = TileProduct::rows;
inline constexpr std::size_t tile_cols = TileProduct::cols;

}  // namespace ulpgate::ptx

// The usual mma.sync, several times as fast: 16-bit or tf32 factors and fp32 sums, none of them
// near the ends of fp32's range.
#pragma once

#include <array>
#include <cstdint>

#include "harness/ptx/numerics/tensor_core.h"

namespace ulpgate::ptx {

/// The registers of one m16n8 instruction, each of 32 lanes.
struct Fragments {
  unsigned b_registers = 0;  ///< 1 or 2, and `a` has twice as many
  std::array<const std::uint32_t*, 4> a{};
  std::array<const std::uint32_t*, 2> b{};
  std::array<const std::uint32_t*, 4> c{};
  std::array<std::uint32_t*, 4> d{};
};

/// Gives the bits that `multiply` gives, or returns false with nothing written.
bool multiply_quickly(const TensorCore& core, const Fragments& fragments);

}  // namespace ulpgate::ptx

#include "harness/ptx/numerics/quick_product.h"

#include <gtest/gtest.h>

#include "reference/numbers/random.h"

namespace ulpgate::ptx {
namespace {

using U32 = std::uint32_t;
using Words = std::array<U32, 32>;

/// Random factors and sums, both as a tile and as registers.
class Operands {
 public:
  Operands(Format input, unsigned b_registers, std::uint64_t seed) : seed_(seed) {
    const unsigned per_register = input == Format::fp32 ? 1 : 2;
    tile.terms = 4 * per_register * b_registers;
    for (unsigned k = 0; k < tile.terms; ++k) {
      const unsigned piece = k / (4 * per_register);
      const unsigned turn = k / per_register % 4;
      const unsigned shift = k % per_register * 16;
      for (unsigned row = 0; row < 16; ++row) {
        tile.a[k * 16 + row] = draw(input);
        a_[2 * piece + row / 8][row % 8 * 4 + turn] |= tile.a[k * 16 + row] << shift;
      }
      for (unsigned col = 0; col < 8; ++col) {
        tile.b[k * 8 + col] = draw(input);
        b_[piece][col * 4 + turn] |= tile.b[k * 8 + col] << shift;
      }
    }
    for (unsigned cell = 0; cell < tile.sums.size(); ++cell) {
      sum(cell) = tile.sums[cell] = draw(Format::fp32);
    }
    fragments.b_registers = b_registers;
    for (unsigned i = 0; i < 4; ++i) {
      fragments.a[i] = a_[i].data();
      fragments.b[i / 2] = b_[i / 2].data();
      fragments.c[i] = fragments.d[i] = sums_[i].data();
    }
  }

  U32& sum(unsigned cell) { return sums_[cell / 64 * 2 + cell % 2][cell % 64 / 2]; }

  TileProduct tile{};
  Fragments fragments;

 private:
  /// The seed chooses the middle and the spread of the exponents, and whether signs differ.
  U32 draw(Format format) {
    const std::uint64_t bits = random_bits(seed_, ++drawn_);
    const int middle = static_cast<int>(random_bits(seed_, 0) % 121) - 60;
    const int spread = static_cast<int>(bits % (1 + seed_ % 5 * 6));
    const double fraction = seed_ % 7 == 0 ? 1.99 : 1 + static_cast<double>(bits >> 32U) * 0x1p-32;
    const double magnitude =
        std::ldexp(fraction, middle / (format == Format::fp16 ? 3 : 1) - spread);
    const bool is_mixed = seed_ % 2 == 1;
    const double value = is_mixed && (bits & 0x100U) != 0 ? -magnitude : magnitude;
    return static_cast<U32>(encode(layout(format), value * (is_mixed && bits % 3 == 0 ? 0 : 1)));
  }

  std::uint64_t seed_;
  std::uint64_t drawn_ = 0;
  std::array<Words, 4> a_{};
  std::array<Words, 2> b_{};
  std::array<Words, 4> sums_{};
};

TEST(TensorCores, TheQuickWayGivesTheSameBits) {
  int taken = 0;
  constexpr int trials = 6000;
  for (std::uint64_t seed = 0; seed < trials; ++seed) {
    const std::uint64_t form = random_bits(0, seed);
    const Format input = std::array{Format::fp16, Format::bf16, Format::fp32}[form % 3];
    const TensorCore core = tensor_core(form / 3 % 2 == 0 ? 80 : 90, input, Format::fp32);
    Operands operands(input, 1 + form / 6 % 2, seed);
    if (multiply_quickly(core, operands.fragments)) {
      ++taken;
      multiply(core, operands.tile);
    }
    for (unsigned cell = 0; cell < operands.tile.sums.size(); ++cell) {
      ASSERT_EQ(operands.sum(cell), operands.tile.sums[cell]) << "seed " << seed;
    }
  }
  EXPECT_GT(taken, trials / 2);
  EXPECT_LT(taken, trials);
}

}  // namespace
}  // namespace ulpgate::ptx

#include "harness/ptx/numerics/tensor_core.h"

#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <vector>

namespace ulpgate::ptx {
namespace {

/// c + a · b with bf16 factors and an fp32 accumulator.
float dot(int arch, const std::vector<double>& a, const std::vector<double>& b, float c) {
  TileProduct tile{.terms = 16, .a = {}, .b = {}, .sums = {std::bit_cast<std::uint32_t>(c)}};
  for (std::size_t k = 0; k < a.size(); ++k) {
    tile.a[k * TileProduct::rows] = static_cast<std::uint32_t>(encode(layout(Format::bf16), a[k]));
    tile.b[k * TileProduct::cols] = static_cast<std::uint32_t>(encode(layout(Format::bf16), b[k]));
  }
  multiply(tensor_core(arch, Format::bf16, Format::fp32), tile);
  return std::bit_cast<float>(tile.sums[0]);
}

TEST(TensorCores, HopperKeepsOneMoreBitThanAmpere) {
  const std::vector<double> small(4, 0x1p-25);
  const std::vector<double> ones(4, 1);
  EXPECT_EQ(dot(80, small, ones, 1), 1);
  EXPECT_EQ(dot(90, small, ones, 1), 1 + 0x1p-23F);
}

TEST(TensorCores, TruncateAndHoldTheLargestSums) {
  EXPECT_EQ(dot(90, {-0x3p-25}, {1}, -1), -1);
  const std::vector<double> large(16, 0x1.fep0);
  EXPECT_EQ(dot(90, large, large, 1.5F), 16 * 0x1.fep0F * 0x1.fep0F + 1.5F);
}

TEST(TensorCores, TheTwoFp8FormatsMix) {
  for (const int arch : {89, 90}) {
    TileProduct tile{.terms = 32, .a = {}, .b = {}, .sums = {}};
    tile.a[0] = static_cast<std::uint32_t>(encode(layout(Format::e5m2), 1536));
    tile.b[0] = static_cast<std::uint32_t>(encode(layout(Format::e4m3), 1.125));
    TensorCore core = tensor_core(arch, Format::e5m2, Format::fp32);
    core.right = Format::e4m3;
    multiply(core, tile);
    EXPECT_EQ(std::bit_cast<float>(tile.sums[0]), 1728) << arch;
  }
}

TEST(TensorCores, ShortFp8IsTwoBlocksOnHopperToo) {
  // In one block 2^-12 would be cut off beside the large terms, which cancel in the first of two.
  TileProduct tile{.terms = 16, .a = {}, .b = {}, .sums = {}};
  const std::array<double, 3> factors = {0x1p14, -0x1p14, 0x1p-12};
  for (std::size_t k = 0; k < factors.size(); ++k) {
    tile.a[k * TileProduct::rows] =
        static_cast<std::uint32_t>(encode(layout(Format::e5m2), factors[k]));
    tile.b[k * TileProduct::cols] = static_cast<std::uint32_t>(encode(layout(Format::e5m2), 1));
  }
  multiply(tensor_core(90, Format::e5m2, Format::fp32), tile);
  EXPECT_EQ(std::bit_cast<float>(tile.sums[0]), 0x1p-12F);
}

TEST(TensorCores, SpecialValuesAndTheEndsOfTheRange) {
  EXPECT_TRUE(std::isnan(dot(90, {infinity}, {0}, 1)));
  EXPECT_TRUE(std::isnan(dot(80, {infinity, 1}, {1, -infinity}, 1)));
  EXPECT_EQ(dot(90, {-infinity, 0x1p127}, {1, 0x1p127}, 1), -infinity);
  EXPECT_EQ(dot(90, {0x1p100}, {0x1p28}, 0), infinity);
  EXPECT_EQ(dot(90, {0x1p127, -0x1p127, 1}, {0x1p127, 0x1p127, 1}, 0), 0);
  EXPECT_EQ(dot(90, {0x1.cp-74}, {0x1p-74}, 0), 0x3p-149F);
}

}  // namespace
}  // namespace ulpgate::ptx

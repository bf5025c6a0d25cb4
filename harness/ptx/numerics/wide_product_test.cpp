#include "harness/ptx/numerics/wide_product.h"

#include <gtest/gtest.h>

#include <cstring>

#include "reference/numbers/random.h"

namespace ulpgate::ptx {
namespace {

/// Values of either sign and some zeros, with exponents from `top` down.
void fill(std::span<std::byte> bytes, Format format, int top, std::uint64_t seed) {
  const std::size_t size = bytes_of(format);
  for (std::size_t at = 0; at < bytes.size(); at += size) {
    const std::uint64_t bits = random_bits(seed, at);
    const double fraction = static_cast<double>(static_cast<std::int32_t>(bits >> 32U)) * 0x1p-30;
    const int exponent = top - static_cast<int>(bits % (1 + seed % 9));
    const std::uint64_t word =
        encode(layout(format), bits % 7 == 0 ? 0 : std::ldexp(fraction, exponent));
    std::memcpy(&bytes[at], &word, size);
  }
}

TEST(WideProduct, TheQuickWayGivesTheSameBits) {
  using enum Format;
  const std::vector<std::array<Format, 3>> forms = {{fp16, fp16, fp32}, {fp16, fp16, fp16},
                                                    {bf16, bf16, fp32}, {fp32, fp32, fp32},
                                                    {e4m3, e5m2, fp32}, {e5m2, e5m2, fp16}};
  for (std::uint64_t seed = 0; seed < 3000; ++seed) {
    const auto [left, right, sum] = forms[seed % forms.size()];
    const WideArithmetic arithmetic{.a = left, .b = right, .sum = sum};
    const int top = static_cast<int>(random_bits(1, seed) % 24) - 16;
    WarpRows a;
    std::vector<std::byte> columns(2 * tile_cols * line_term_bytes);
    std::vector<std::uint32_t> quick(2 * tile_rows * tile_cols * bytes_of(sum) / 4);
    fill(a, left, top, random_bits(2, seed));
    fill(columns, right, top, random_bits(3, seed));
    fill(std::as_writable_bytes(std::span(quick)), sum, 2 * top, random_bits(4, seed));
    std::vector<std::uint32_t> slow = quick;

    WideFactor b;
    b.assign(arithmetic, columns, false);
    ASSERT_FALSE(b.tiles.empty());
    multiply_wide(arithmetic, a, false, b, quick.data());
    b.tiles.clear();
    multiply_wide(arithmetic, a, false, b, slow.data());
    ASSERT_EQ(quick, slow) << "seed " << seed;
  }
}

}  // namespace
}  // namespace ulpgate::ptx

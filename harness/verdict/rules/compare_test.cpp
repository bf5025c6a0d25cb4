#include "harness/verdict/rules/compare.h"

#include <gmock/gmock.h>

#include <cstring>

namespace ulpgate {
namespace {

using ::testing::ElementsAre;

StoredTensor holding(Format format, const std::vector<double>& values) {
  Tensor tensor(format, {std::ssize(values)});
  tensor.write(0, values);
  return as_stored(tensor);
}

StoredTensor of_words(const Dtype& dtype, const std::vector<std::uint64_t>& words) {
  StoredTensor stored = as_stored(Tensor(Format::fp64, {std::ssize(words)}));
  stored.dtype = dtype;
  for (std::size_t i = 0; i < words.size(); ++i) {
    std::memcpy(stored.data.get() + i * dtype.bytes, &words[i], dtype.bytes);
  }
  return stored;
}

TEST(Compare, BitPatternsAreAsFarApartAsTheirValues) {
  for (const Format format : all_formats) {
    const Layout bits = layout(format);
    std::vector<std::uint64_t> words(256);
    for (std::uint64_t i = 0; i < words.size(); ++i) {
      words[i] = bits.bits == 8 ? i : random_bits(i, 0) >> static_cast<unsigned>(64 - bits.bits);
    }
    for (const double special : {0.0, 1.0, bits.largest, infinity, not_a_number}) {
      words.insert(words.end(), {encode(bits, special), encode(bits, -special)});
    }
    for (const std::uint64_t a : words) {
      for (const std::uint64_t b : words) {
        const auto found =
            compare_tensors(of_words(dtype_of(format), {a}), of_words(dtype_of(format), {b}), 2);
        const double distance = ulp_distance(bits, decode(bits, a), decode(bits, b));
        ASSERT_EQ(found.max_ulp, distance) << name_of(format) << " " << a << " " << b;
        ASSERT_EQ(found.mismatches, distance > 2 ? 1 : 0);
      }
    }
  }
}

TEST(Compare, NoNumberOfUlpsExcusesANan) {
  EXPECT_EQ(compare_tensors(holding(Format::bf16, {1}), holding(Format::bf16, {not_a_number}), 1e18)
                .mismatches,
            1);
}

TEST(Compare, TheExpectedValueIsRoundedOnceAndOnlyUnderAnUlpRule) {
  const StoredTensor expected = holding(Format::fp64, {0x1.0100000000001p0, 1e-60});
  const StoredTensor actual = holding(Format::bf16, {0x1.02p0, -0.0});
  EXPECT_TRUE(compare_tensors(expected, actual, 0).passes());
  EXPECT_TRUE(compare_tensors(expected, actual, {}).dtypes_clash);
  EXPECT_EQ(compare_tensors(expected, holding(Format::bf16, {1, 0}), 0).mismatches, 1);
}

TEST(Compare, IntegersAndBooleansMustBeEqualUnderEveryRule) {
  const Dtype int64 = integer_dtype(true, 8);
  const std::uint64_t large = std::uint64_t{1} << 62U;
  EXPECT_EQ(compare_tensors(of_words(int64, {large}), of_words(int64, {large + 1}), 5).mismatches,
            1);
  EXPECT_TRUE(
      compare_tensors(of_words(int64, {UINT64_MAX}), of_words(integer_dtype(true, 1), {255}), 0)
          .passes());
  EXPECT_FALSE(compare_tensors(of_words(int64, {UINT64_MAX}),
                               of_words(integer_dtype(false, 8), {UINT64_MAX}), 0)
                   .passes());
  EXPECT_EQ(compare_tensors(of_words(boolean_dtype(), {0, 1}), of_words(boolean_dtype(), {1, 2}), 1)
                .mismatches,
            1);
  EXPECT_FALSE(compare_tensors(of_words(int64, {1}), holding(Format::fp32, {1}), 1).passes());
}

TEST(Compare, FindsTheWorstAcrossParts) {
  std::vector<double> values(2'100'003, 1);
  const StoredTensor expected = holding(Format::bf16, values);
  values[0] = values[1] = values[2] = values[8192] = 0x1.02p0;
  values[1'048'576] = 0x1.06p0;
  values.back() = 0x1.04p0;
  const TensorComparison found = compare_tensors(expected, holding(Format::bf16, values), {});
  EXPECT_EQ(found.mismatches, 6);
  ASSERT_EQ(found.worst.size(), 3);
  EXPECT_THAT((std::array{found.worst[0].flat, found.worst[1].flat, found.worst[2].flat}),
              ElementsAre(1'048'576, 2'100'002, 0));
}

}  // namespace
}  // namespace ulpgate

#include "reference/numbers/random.h"

#include <gtest/gtest.h>

#include <cmath>
#include <numbers>

namespace ulpgate {
namespace {

TEST(Random, IsPhilox4x32) {
  // Random123's known answer for a zero key and counter begins 6627e8d5 e169c58d.
  EXPECT_EQ(random_bits(0, 0), 0xe169c58d6627e8d5);
}

TEST(Random, NormalsHaveTheNormalDistribution) {
  constexpr Index count = 200000;
  for (const double limit : {-3.0, -1.0, 0.0, 0.5, 2.0}) {
    double below = 0;
    for (Index i = 0; i < count; ++i) {
      below += Draw{7, 0, i, 1, count, 0, 1}.normal() < limit ? 1 : 0;
    }
    const double expected = std::erfc(-limit / std::numbers::sqrt2) / 2;
    EXPECT_NEAR(below / count, expected, 5 * std::sqrt(expected * (1 - expected) / count));
  }
}

TEST(Random, NamesGiveUnrelatedKeys) {
  EXPECT_NE(derive_key(derive_key(0, "a"), "bc"), derive_key(derive_key(0, "ab"), "c"));
  EXPECT_NE(derive_key(0, "q"), derive_key(1, "q"));
}

}  // namespace
}  // namespace ulpgate

#include "reference/numbers/array.h"

#include <gtest/gtest.h>

#include "reference/numbers/format.h"
#include "reference/numbers/mpfr_number.h"
#include "reference/numbers/random.h"

namespace ulpgate {
namespace {

TEST(Array, ExpIsWithinOneUlpOfMpfr) {
  Array x(1, 60000);
  for (Index i = 0; i < x.size(); ++i) {
    const double uniform = Draw{1, 0, i, 1, x.size(), 0, 1}.uniform();
    x[i] = i % 2 == 0 ? 1470 * uniform - 755
                      : std::ldexp(uniform - 0.5, static_cast<int>(i % 64) - 58);
  }
  const Array result = exp(x);
  for (Index i = 0; i < x.size(); ++i) {
    const double expected = testing::Big(x[i]).apply(mpfr_exp).to_double();
    ASSERT_LE(ulp_distance(layout(Format::fp64), result[i], expected), 1) << x[i];
  }
}

TEST(Array, ExpOfSpecialValues) {
  const auto of = [](double x) { return exp(Array(1, 40, x))[3]; };
  EXPECT_EQ(of(0), 1);
  EXPECT_EQ(of(-infinity), 0);
  EXPECT_EQ(of(-1e300), 0);
  EXPECT_EQ(of(1e300), infinity);
  EXPECT_EQ(of(infinity), infinity);
  EXPECT_TRUE(std::isnan(of(not_a_number)));
}

TEST(Array, ARowsMaximumAndTotalSeeEveryPlace) {
  for (const Index cols : {1, 31, 32, 33, 100}) {
    for (Index place = 0; place < cols; ++place) {
      Array a(2, cols, -2);
      a(0, place) = -1;
      a(1, place) = not_a_number;
      EXPECT_EQ(row_max(a)[0], -1);
      EXPECT_EQ(row_totals(a)[0], static_cast<double>(1 - 2 * cols));
      EXPECT_TRUE(std::isnan(row_max(a)[1]));
    }
  }
}

TEST(Array, SomeOfItsRowsAreNotTheSameArray) {
  const Array a(3, 2, 1);
  EXPECT_FALSE(row_range(a, 0, 2).is(a));
}

}  // namespace
}  // namespace ulpgate

#include "reference/op.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <set>

#include "reference/arithmetic/replay.h"
#include "reference/arithmetic/rough_product.h"
#include "reference/numbers/mpfr_number.h"

namespace ulpgate {
namespace {

using testing::Big;

Array random_array(Index rows, Index cols, std::uint64_t key, double scale = 1) {
  Array result(rows, cols);
  for (Index i = 0; i < result.size(); ++i) {
    result[i] = scale * Draw{key, 0, i, 1, result.size(), 0, 1}.normal();
  }
  return result;
}

Big dot(const Array& a, Index i, const Array& b, Index j) {
  Big sum;
  for (Index k = 0; k < a.cols(); ++k) {
    sum = sum + Big(a(i, k)) * b(j, k);
  }
  return sum;
}

/// Both the plain arithmetic and the ExactRun, which is what verdicts use, must give `expected`.
void expect_formula(const std::string& op, const Slice& slice,
                    const std::function<Big(Index, Index)>& expected) {
  Arithmetic exact;
  ExactRun exact_run(Care::full);
  for (Arithmetic* arithmetic : {&exact, static_cast<Arithmetic*>(&exact_run)}) {
    const Array result = find_op(op)->formula(*arithmetic, slice);
    ASSERT_GT(result.size(), 0);
    for (Index i = 0; i < result.size(); ++i) {
      const double want = expected(i / result.cols(), i % result.cols()).to_double();
      ASSERT_NEAR(result[i], want, 1e-12 * (1 + std::abs(want))) << op << " element " << i;
    }
  }
}

TEST(References, RmsNormAgreesWithMpfr) {
  const Array x = random_array(5, 67, 1, 1e-3);
  const Array weight = random_array(1, 67, 2);
  expect_formula("rms_norm", {{{"x", x}, {"weight", weight}}, {{"eps", 1e-6}}, {}},
                 [&](Index i, Index j) {
                   return x(i, j) / (dot(x, i, x, i) / 67 + 1e-6).apply(mpfr_sqrt) * weight[j];
                 });
}

TEST(References, AttentionAgreesWithMpfr) {
  const Array q = random_array(3, 9, 1, 20);
  const Array k = random_array(21, 9, 2);
  const Array v = random_array(21, 9, 3);
  const std::vector<Index> positions = {0, 7, 20};
  for (const bool causal : {false, true}) {
    const Slice slice{
        {{"q", q}, {"k", k}, {"v", v}}, {{"causal", causal}, {"scale", 0.3}}, positions};
    expect_formula("attention", slice, [&](Index i, Index j) {
      Big total;
      Big sum;
      for (Index key = 0; key <= (causal ? positions[static_cast<std::size_t>(i)] : 20); ++key) {
        const Big weight = (dot(q, i, k, key) * 0.3).apply(mpfr_exp);
        total = total + weight;
        sum = sum + weight * v(key, j);
      }
      return sum / total;
    });
  }
}

TEST(References, SwigluMlpAgreesWithMpfr) {
  const Array x = random_array(3, 11, 1);
  const Array gate = random_array(13, 11, 2);
  const Array up = random_array(13, 11, 3);
  const Array down = random_array(11, 13, 4);
  const Slice slice{{{"x", x}, {"w_gate", gate}, {"w_up", up}, {"w_down", down}}, {}, {}};
  expect_formula("swiglu_mlp", slice, [&](Index i, Index j) {
    Big sum;
    for (Index unit = 0; unit < 13; ++unit) {
      const Big g = dot(x, i, gate, unit);
      sum = sum + g / (1 + (0 - g).apply(mpfr_exp)) * dot(x, i, up, unit) * down(j, unit);
    }
    return sum;
  });
}

TEST(Recipes, LlamaRoundsTheNormalisedValue) {
  // x / rms is 3 / sqrt(12.5) = 0.84853, which is 0.84765625 in bf16.
  Array x(1, 2, 3);
  x[1] = 4;
  const Slice slice{{{"x", x}, {"weight", Array(1, 2, 10)}}, {{"eps", 0.0}}, {}};
  const Op& op = *find_op("rms_norm");
  ExactRun exact_run(Care::full);
  EXPECT_NEAR(op.formula(exact_run, slice)[0], 8.48528, 1e-5);
  Rounded llama(exact_run, {Format::bf16, find_recipe(op, "llama")->points});
  EXPECT_EQ(op.formula(llama, slice)[0], 8.4765625);
}

TEST(Ops, AttentionsWorkCountsTheKeysThatAreSeen) {
  const auto scores = [](Index seq, Index keys, bool is_causal, const char* align) {
    const Sizes sizes = {{"batch", 1}, {"heads", 1}, {"dim", 1}, {"seq", seq}, {"keys", keys}};
    return find_op("attention")->flops(sizes, {{"causal", is_causal}, {"align", align}}) / 4;
  };
  EXPECT_EQ(scores(10, 100, false, "top_left"), 1000);
  EXPECT_EQ(scores(10, 10, true, "top_left"), 50);
  EXPECT_EQ(scores(10, 100, true, "top_left"), 50);
  EXPECT_EQ(scores(10, 100, true, "bottom_right"), 950);
  EXPECT_EQ(scores(100, 10, true, "top_left"), 950);
  EXPECT_EQ(scores(100, 10, true, "bottom_right"), 50);
}

TEST(StressCases, TakeEachDimensionIntoTheThousands) {
  for (const Op& op : all_ops()) {
    const std::vector<Case> cases = stress_cases(op, Format::bf16);
    for (const std::string& dimension : dimensions_of(op)) {
      EXPECT_TRUE(std::ranges::any_of(
          cases, [&](const Case& each) { return each.sizes.at(dimension) > 1000; }))
          << op.name << " " << dimension;
    }
    std::set<std::string> names;
    for (const Case& each : cases) {
      EXPECT_TRUE(names.insert(each.name).second) << each.name;
    }
  }
}

TEST(RoughProducts, HaveSixDigitsAtAnyScaleAndKeepANan) {
  for (const double scale : {1e-30, 1.0, 1e30}) {
    Array b(1024, 1030);
    for (Index i = 0; i < b.size(); ++i) {
      b[i] = scale * (1 + static_cast<double>(i % 37));
    }
    for (const Terms terms : {Terms::along_rows, Terms::down_columns}) {
      const Array original = row_range(terms == Terms::along_rows ? b : transposed(b), 0, 2);
      Array a = original * 1.001;
      const Array exact = product(original, b, terms);
      const Array ratios = (disturbed_product(a, b, terms, original, exact) - exact) / exact;
      EXPECT_NEAR(ratios[ratios.size() - 1], 0.001, 1e-8);
      EXPECT_NEAR((sums_of_squares(a, b, terms, true) / product(a * a, b * b, terms))(1, 1000), 1,
                  1e-5);
      a(1, 3) = not_a_number;
      const Array spoilt = disturbed_product(a, b, terms, original, exact);
      EXPECT_TRUE(std::isfinite(spoilt(0, 5)) && std::isnan(spoilt(1, 5)));
    }
  }
}

}  // namespace
}  // namespace ulpgate

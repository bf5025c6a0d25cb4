#include "harness/verdict/judge.h"

#include <gmock/gmock.h>

#include "harness/base/error.h"
#include "harness/verdict/tests/emulated_kernels.h"

namespace ulpgate {
namespace {

using testing::altered;
using ::testing::ElementsAre;
using testing::emulate;
using ::testing::HasSubstr;
using testing::stress_problem;
using ::testing::ThrowsMessage;
using enum Verdict;

constexpr testing::Variant rounding_inside{.rounds_inside = true};

Rule rule_of(std::optional<double> ulp, const std::string& recipe = "") {
  return {ulp, recipe, {}, {}};
}

Tensor with_element(const Tensor& tensor, Index place, double value) {
  return altered(tensor, [=](double x, Index flat) { return flat == place ? value : x; });
}

/// An rms_norm whose exact result is its weight.
Problem identity_problem(const std::vector<double>& weight) {
  Problem problem =
      stress_problem("rms_norm", "normal", Format::fp16, {{"rows", 1}, {"n", std::ssize(weight)}});
  problem.attributes["eps"] = 0.0;
  problem.inputs["x"] = altered(problem.inputs["x"], [](double, Index) { return 2; });
  problem.inputs["weight"].write(0, weight);
  return problem;
}

Tensor row_of(const std::vector<double>& values) {
  Tensor tensor(Format::fp16, {1, std::ssize(values)});
  tensor.write(0, values);
  return tensor;
}

TEST(Inputs, HaveTheSameBitsOnEveryMachine) {
  const Features first_features = {"weight_offset", "gqa", "mask", "cross_length", "fp8", "shards"};
  std::array<std::uint64_t, 2> hashes{};
  for (const Op& op : all_ops()) {
    for (const Case& each : stress_cases(op, Format::fp32)) {
      const bool is_first =
          &op <= find_op("cross_entropy") && std::ranges::includes(first_features, each.features);
      std::uint64_t& hash = hashes.at(is_first ? 0 : 1);
      for (const auto& [name, tensor] : generate_problem(op, each, Format::fp32, 0).inputs) {
        for (const std::byte byte : tensor.bytes()) {
          hash = (hash ^ std::to_integer<unsigned>(byte)) * 0x100000001b3;
        }
      }
    }
  }
  // These change when a case does, and must not change with the compiler or the processor.
  EXPECT_EQ(hashes[0], 15407279123370337458U);
  EXPECT_EQ(hashes[1], 5040317829929080958U);
}

TEST(Budget, CatchesAScaleErrorOfAFifthOfAnUlp) {
  const Problem problem = stress_problem("rms_norm", "normal", Format::bf16);
  Problem wide = problem;
  wide.dtype = Format::fp32;
  const Tensor scaled = altered(emulate(wide), [](double x, Index) { return x * 1.001; });
  const Judgement judgement = Judge(problem, {}).judge(scaled.rounded_to(Format::bf16));
  EXPECT_EQ(judgement.verdict, fail);
  EXPECT_EQ(judgement.accuracy.max_ulp, 1);
  EXPECT_EQ(judgement.budget.tightest(), ulpgate::Test::bias);
  EXPECT_NEAR(judgement.budget.scale_error, 0.001, 0.0001);
  EXPECT_LT(judgement.budget.resolution, 0.001);
}

TEST(Budget, FailsOneWrongElementAndPlacesIt) {
  for (const char* op : {"rms_norm", "attention", "swiglu_mlp"}) {
    const Problem problem = stress_problem(op, "normal", Format::fp16);
    const Tensor right = emulate(problem, rounding_inside);
    Judge judge(problem, {});
    EXPECT_EQ(judge.judge(right).verdict, pass);
    for (const double wrong : {right.slice(3, 1)[5] + 0.05, not_a_number, infinity}) {
      const Judgement judgement = judge.judge(with_element(right, 3 * right.cols() + 5, wrong));
      ASSERT_EQ(judgement.verdict, fail) << op << wrong;
      EXPECT_EQ(judgement.worst.at(0).index.back(), 5);
    }
  }
}

TEST(Budget, FindsOneWrongElementOrRowInALargeTensor) {
  const Problem problem =
      stress_problem("rms_norm", "normal", Format::bf16, {{"rows", 3000}, {"n", 512}});
  const Tensor right = emulate(problem, rounding_inside);
  Judge judge(problem, {});
  const Judgement clean = judge.judge(right);
  EXPECT_EQ(clean.verdict, pass);
  EXPECT_LT(clean.budget.rows, 400);
  for (std::uint64_t trial = 0; trial < 16; ++trial) {
    const auto place = static_cast<Index>(random_bits(9, trial) % 1536000);
    const Judgement judgement = judge.judge(altered(right, [&](double x, Index flat) {
      if (trial % 2 == 0) {
        return flat == place ? x * 1.06 : x;
      }
      return flat / 512 == place / 512 ? x * 1.005 : x;
    }));
    ASSERT_EQ(judgement.verdict, fail) << trial;
    EXPECT_EQ(judgement.worst.at(0).index[0], place / 512);
  }
}

TEST(Budget, FindsOneWrongElementInLargeProducts) {
  const std::map<std::string, std::pair<std::string, Sizes>> large = {
      {"attention", {"causal", {{"heads", 3}, {"seq", 700}, {"dim", 32}}}},
      {"swiglu_mlp", {"normal", {{"tokens", 1500}, {"h", 64}, {"i", 300}}}}};
  for (const auto& [op, how] : large) {
    const Problem problem = stress_problem(op, how.first, Format::fp16, how.second);
    const Tensor right = emulate(problem);
    Judge judge(problem, {});
    const Judgement clean = judge.judge(right);
    EXPECT_EQ(clean.verdict, pass);
    EXPECT_LT(2 * clean.budget.rows, clean.rows);
    for (std::uint64_t trial = 0; trial < 6; ++trial) {
      const auto place =
          static_cast<Index>(random_bits(9, trial) % static_cast<std::uint64_t>(right.size()));
      const Judgement judgement = judge.judge(
          altered(right, [&](double x, Index flat) { return flat == place ? x + 0.02 : x; }));
      ASSERT_EQ(judgement.verdict, fail) << op << trial;
      EXPECT_EQ(judgement.worst.at(0).flat, place);
    }
  }
}

TEST(Slicer, TrimmingMaskedKeysChangesNoResult) {
  Problem problem =
      stress_problem("attention", "causal", Format::fp32, {{"heads", 2}, {"seq", 600}, {"dim", 4}});
  problem.inputs["v"] = altered(
      problem.inputs["v"], [](double x, Index flat) { return flat == 599 * 4 ? infinity : x; });
  const Slicer slicer(problem);
  const Array trimmed = run_exactly(slicer);
  for (const Rows& block : slicer.blocks(slicer.all_rows())) {
    Arithmetic exact;
    const Array whole = problem.op->formula(exact, slicer.slice(block));
    const Array part = rows_at(trimmed, block);
    for (Index i = 0; i < whole.size(); ++i) {
      ASSERT_TRUE(is_same(part[i], whole[i]) || std::abs(part[i] - whole[i]) < 1e-13);
    }
  }
}

TEST(Budget, AForbiddenRoundingFails) {
  const Problem problem = stress_problem("rms_norm", "normal", Format::bf16);
  Judge judge(problem, {{}, "", {}, {"normalised"}});
  EXPECT_EQ(judge.judge(emulate(problem)).verdict, pass);
  EXPECT_EQ(judge.judge(emulate(problem, rounding_inside)).verdict, fail);
}

TEST(Budget, Tf32PassesOnlyWhenAllowed) {
  const Problem problem = stress_problem("swiglu_mlp", "normal", Format::fp32);
  Problem cut = problem;
  for (auto& [name, tensor] : cut.inputs) {
    tensor = altered(tensor, [](double x, Index) {
      return std::bit_cast<float>(std::bit_cast<std::uint32_t>(static_cast<float>(x)) & 0xffffe000);
    });
  }
  EXPECT_EQ(Judge(problem, {}).judge(emulate(cut)).verdict, fail);
  EXPECT_EQ(Judge(problem, {{}, "", {"tf32"}, {}}).judge(emulate(cut)).verdict, pass);
}

TEST(Budget, OverflowInACorrectKernelIsInconclusive) {
  Problem problem = stress_problem("rms_norm", "normal", Format::bf16);
  problem.inputs["x"] = with_element(problem.inputs["x"], 0, 1e30);
  const Tensor out = emulate(problem);
  Judge judge(problem, {});
  EXPECT_EQ(judge.judge(out).doubt, Doubt::overflow);
  EXPECT_EQ(judge.judge(with_element(out, 5000, 77)).verdict, fail);
}

TEST(Budget, NanMustBeWhereTheReferenceHasIt) {
  Problem problem = stress_problem("rms_norm", "normal", Format::fp16);
  problem.inputs["x"] = with_element(problem.inputs["x"], 0, not_a_number);
  Judge judge(problem, {});
  EXPECT_EQ(judge.judge(emulate(problem)).verdict, pass);
  EXPECT_EQ(judge.judge(with_element(emulate(problem), 9, 0)).verdict, fail);

  problem.inputs["weight"] =
      altered(problem.inputs["weight"], [](double, Index) { return not_a_number; });
  EXPECT_EQ(Judge(problem, {}).judge(emulate(problem)).doubt, Doubt::nothing_finite);
}

TEST(Budget, SaysSoWhenNoiseDrownsTheResult) {
  // Equal weights on values of +1000 and -1000, with one slightly larger.
  Problem problem =
      stress_problem("attention", "normal", Format::bf16, {{"heads", 1}, {"seq", 8}, {"dim", 1}});
  problem.inputs["q"] = altered(problem.inputs["q"], [](double, Index) { return 1e-4; });
  problem.inputs["v"].write(0, std::array<double, 8>{1000, -1000, 1000, -1000, 1000, -1000, 1, 0});
  EXPECT_EQ(Judge(problem, {}).judge(emulate(problem)).doubt, Doubt::below_noise);
}

TEST(UlpRule, CountsRepresentableValues) {
  const Problem problem = identity_problem({1, 0, 2, -1});
  const Tensor out = row_of({1 + 0x2p-10, -0.0, 2 - 0x1p-10, -1});
  EXPECT_EQ(Judge(problem, rule_of(2)).judge(out).verdict, pass);
  const Judgement judgement = Judge(problem, rule_of(1)).judge(out);
  EXPECT_EQ(judgement.verdict, fail);
  EXPECT_EQ(judgement.mismatches, 1);
  EXPECT_EQ(judgement.accuracy.max_ulp, 2);
  EXPECT_EQ(judgement.accuracy.correct_share(), 0.5);
  EXPECT_THAT(judgement.worst.at(0).index, ElementsAre(0, 0));
  EXPECT_EQ(Judge(problem, rule_of(0)).judge(out).mismatches, 2);
  EXPECT_EQ(Judge(problem, rule_of(0)).judge(row_of({1, -0.0, 2, -1})).verdict, pass);
}

TEST(UlpRule, NeverExcusesNanOrInfinity) {
  Judge judge(identity_problem({65504, 1}), rule_of(1e18));
  EXPECT_EQ(judge.judge(row_of({infinity, 1})).verdict, fail);
  EXPECT_EQ(judge.judge(row_of({65504, not_a_number})).verdict, fail);
}

TEST(RecipeRule, TellsTheRoundingOrdersApart) {
  for (const Format dtype : {Format::fp16, Format::bf16}) {
    const Problem problem = stress_problem("rms_norm", "normal", dtype);
    Judge judge(problem, rule_of({}, "fused"));
    EXPECT_EQ(judge.judge(emulate(problem)).verdict, pass);
    const Judgement llama = judge.judge(emulate(problem, rounding_inside));
    EXPECT_EQ(llama.verdict, fail);
    EXPECT_EQ(nearest_recipe(llama.recipes)->name, "llama");
    EXPECT_TRUE(nearest_recipe(llama.recipes)->followed);
  }
}

TEST(RecipeRule, ANearMatchIsNoMatch) {
  const Problem problem = stress_problem("rms_norm", "long", Format::bf16);
  Problem wide = problem;
  wide.dtype = Format::fp32;
  // As if the mean had been taken over n - 1.
  const Tensor out =
      altered(emulate(wide), [](double x, Index) { return x * std::sqrt(8191.0 / 8192); });
  const Judgement judgement =
      Judge(problem, rule_of({}, "fused")).judge(out.rounded_to(Format::bf16));
  EXPECT_GT(judgement.recipes.at(0).share(), 0.95);
  EXPECT_EQ(judgement.verdict, fail);
}

TEST(RecipeRule, AfterAMatrixProductOnlyTheNearestIsReported) {
  const Problem problem = stress_problem("swiglu_mlp", "normal", Format::bf16);
  const Judgement judgement =
      Judge(problem, rule_of({}, "eager")).judge(emulate(problem, rounding_inside));
  EXPECT_EQ(judgement.doubt, Doubt::loose_recipe);
  EXPECT_EQ(nearest_recipe(judgement.recipes)->name, "eager");
  EXPECT_FALSE(nearest_recipe(judgement.recipes)->followed);
}

TEST(RecipeRule, RefusesWhatItCannotApply) {
  const Op& attention = *find_op("attention");
  EXPECT_THAT([&] { require_recipe(rule_of({}, "eager"), attention, Format::bf16); },
              ThrowsMessage<Error>(HasSubstr("--allow scores")));
  EXPECT_THAT([&] { require_recipe(rule_of({}, "llama"), attention, Format::bf16); },
              ThrowsMessage<Error>(HasSubstr("math, flash, eager")));
  EXPECT_THAT([&] { require_recipe(rule_of({}, "math"), attention, Format::fp32); },
              ThrowsMessage<Error>(HasSubstr("no recipes in fp32")));
}

}  // namespace
}  // namespace ulpgate

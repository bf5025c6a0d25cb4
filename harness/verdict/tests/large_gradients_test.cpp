// A large gradient is taken in blocks, from row statistics. A small one is taken whole.
#include <gtest/gtest.h>

#include "harness/verdict/output_judges.h"
#include "harness/verdict/tests/emulated_kernels.h"
#include "harness/verdict/tests/outputs.h"
#include "reference/mistake.h"

namespace ulpgate::testing {
namespace {

std::vector<Problem> large_problems() {
  const auto backward = [](const char* op, const char* name, const Sizes& sizes) {
    return case_problem(*find_op(op), name, true, Format::bf16, sizes);
  };
  Problem unmasked =
      backward("attention", "padded_left", {{"batch", 1}, {"heads", 1}, {"seq", 700}, {"dim", 8}});
  unmasked.attributes["empty_rows"] = "unmasked";
  return {backward("rms_norm", "outliers", {{"rows", 700}, {"n", 100}}),
          backward("layer_norm", "normal", {{"rows", 700}, {"n", 100}}),
          backward("attention", "causal", {{"heads", 2}, {"seq", 600}, {"dim", 8}}),
          backward("attention", "all_features",
                   {{"batch", 1}, {"seq", 300}, {"keys", 270}, {"dim", 8}}),
          unmasked};
}

/// The formula on one whole group, with no statistics given.
Array taken_whole(const Op& op, Problem problem, Index group) {
  Op plain = op;
  plain.statistics.reset();
  problem.op = &plain;
  const Slicer slicer(problem);
  Arithmetic exact;
  return op.formula(exact, slicer.slice(slicer.groups().rows_of(group, 1)));
}

void expect_alike_in_blocks(const Op& op, const Slicer& slicer, const std::string& what) {
  const Rows block = slicer.blocks(slicer.all_rows()).back();
  const Array part = run_exactly(op, slicer, block);
  const Array whole = taken_whole(op, slicer.problem(), slicer.groups().count() - 1);
  for (Index i = 0; i < part.size(); ++i) {
    const double expected = whole[whole.size() - part.size() + i];
    ASSERT_TRUE(is_same(part[i], expected) ||
                std::abs(part[i] - expected) < 1e-9 * (1 + std::abs(expected)))
        << op.name << " " << op.output << " " << what;
  }
}

TEST(LargeGradients, AreTheSameInBlocksAsWhole) {
  for (Problem problem : large_problems()) {
    for (const Op& gradient : problem.op->gradients) {
      problem.op = &gradient;
      const Slicer slicer(problem);
      ASSERT_EQ(slicer.summed() != nullptr, gradient.output_role != Role::per_row);
      expect_alike_in_blocks(gradient, slicer, "");
      const Setting setting{problem.sizes, problem.attributes, Format::bf16};
      for (const Mistake& mistake :
           gradient.output == "grad_k" ? gradient.mistakes(setting) : std::vector<Mistake>()) {
        expect_alike_in_blocks(with_mistake(gradient, mistake), slicer, mistake.text);
      }
    }
  }
}

TEST(LargeGradients, PassWhenRightAndFailOnOneElementOrAScale) {
  for (const Problem& problem : large_problems()) {
    const Tensors right = rounded_outputs(problem);
    OutputJudges judges(problem, {});
    EXPECT_EQ(judges.judge(right).verdict(), Verdict::pass);
    const std::string name = problem.op->gradients.at(1).output;
    const Index place = right.at(name).size() / 2 + 3;
    const Tensor spiked = altered(right.at(name), [&](double x, Index flat) {
      return flat == place ? 2 * std::abs(x) + 10 : x;
    });
    const Judgement judgement = judges.judge({{name, spiked}}).deciding();
    ASSERT_EQ(judgement.verdict, Verdict::fail) << describe_sizes(*problem.op, problem.sizes);
    EXPECT_EQ(judgement.worst.at(0).flat, place);
    const Tensor scaled = altered(right.at(name), [](double x, Index) { return 1.01 * x; });
    EXPECT_EQ(judges.judge({{name, scaled}}).verdict(), Verdict::fail);
  }
}

TEST(LargeGradients, AMistakeInTheirStatisticsIsNamed) {
  Problem problem = case_problem(*find_op("rms_norm"), "large_eps", true, Format::bf16,
                                 {{"rows", 700}, {"n", 100}});
  problem.attributes["eps"] = 0.0;
  // With no eps, a sum that is not divided by n = 100 makes 1 / rms a tenth.
  Problem wide = problem;
  wide.dtype = Format::fp32;
  const Tensor tenth = altered(rounded_outputs(wide).at("grad_weight"), [](double x, Index) {
                         return x / 10;
                       }).rounded_to(Format::bf16);
  const Judgement judgement = OutputJudges(problem, {}).judge({{"grad_weight", tenth}}).deciding();
  ASSERT_EQ(judgement.causes.size(), 1);
  EXPECT_EQ(judgement.causes.front().text, "the sum is not divided by n");
}

}  // namespace
}  // namespace ulpgate::testing

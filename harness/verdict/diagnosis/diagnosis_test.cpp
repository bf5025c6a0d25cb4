#include <gmock/gmock.h>

#include <algorithm>

#include "harness/verdict/judge.h"
#include "harness/verdict/tests/emulated_kernels.h"
#include "harness/verdict/tests/outputs.h"
#include "reference/mistake.h"

namespace ulpgate::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::Field;
using ::testing::FieldsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

Judgement judged(const Problem& problem, const Tensor& out) {
  return Judge(problem, {}).judge(out);
}

/// A correct output, with 1 added wherever `is_wrong` holds of a row and a column.
Judgement spoiled(const Sizes& sizes, const std::function<bool(Index, Index)>& is_wrong) {
  const Problem problem = stress_problem("rms_norm", "normal", Format::bf16, sizes);
  const Index n = sizes.at("n");
  return judged(problem, altered(emulate(problem), [&](double value, Index flat) {
                  return value + (is_wrong(flat / n, flat % n) ? 1 : 0);
                }));
}

auto one_cause(const std::string& words) {
  return ElementsAre(Field(&Cause::text, HasSubstr(words)));
}

TEST(Diagnosis, SaysWhereTheErrorsLie) {
  const Sizes sizes = {{"rows", 64}, {"n", 261}};
  const Judgement tail = spoiled(sizes, [](Index, Index col) { return col >= 256; });
  EXPECT_THAT(tail.location.ranges, ElementsAre(FieldsAre("n", 256, 260, 1, 261)));
  EXPECT_EQ(tail.location.pattern, ErrorPattern::too_high);
  EXPECT_THAT(tail.causes, IsEmpty());
  EXPECT_THAT(spoiled(sizes, [](Index row, Index col) { return row / 16 == 1 && col / 64 == 2; })
                  .location.ranges,
              ElementsAre(FieldsAre("rows", 16, 31, 1, 64), FieldsAre("n", 128, 191, 1, 261)));
  EXPECT_THAT(spoiled(sizes, [](Index, Index col) { return col % 32 == 31; }).location.ranges,
              ElementsAre(FieldsAre("n", 31, 255, 32, 261)));
}

TEST(Diagnosis, PlacesErrorsInRowsThatWereOnlyScreened) {
  const Judgement late =
      spoiled({{"rows", 5000}, {"n", 64}}, [](Index row, Index) { return row >= 4096; });
  EXPECT_THAT(late.location.ranges, ElementsAre(FieldsAre("rows", 4096, 4999, 1, 5000)));
}

TEST(Diagnosis, NamesAnotherEpsAndOtherMasks) {
  const Problem norm = stress_problem("rms_norm", "tiny", Format::bf16);
  Problem theirs = norm;
  theirs.attributes["eps"] = 1e-5;
  EXPECT_THAT(judged(norm, emulate(theirs)).causes, one_cause("eps is 1e-5"));
  theirs.attributes["eps"] = 3e-5;
  EXPECT_THAT(judged(norm, emulate(theirs)).causes, IsEmpty());

  const Problem attention = stress_problem("attention", "causal", Format::fp16);
  theirs = attention;
  theirs.attributes["causal"] = false;
  EXPECT_THAT(judged(attention, emulate(theirs)).causes, one_cause("`causal` is ignored"));
}

TEST(Diagnosis, TellsTruncationFromAScaleOfTheSameSize) {
  const Problem problem = stress_problem("rms_norm", "normal", Format::bf16);
  Problem wide = problem;
  wide.dtype = Format::fp32;
  const Tensor exact = emulate(wide);
  const Tensor cut = altered(exact, [](double value, Index) {
    return std::bit_cast<float>(std::bit_cast<std::uint32_t>(static_cast<float>(value)) &
                                0xffff0000U);
  });
  EXPECT_THAT(judged(problem, cut.rounded_to(Format::bf16)).causes, one_cause("`out` truncates"));
  const Judgement scaled = judged(problem, altered(exact, [](double value, Index) {
                                             return value * 0.9973;
                                           }).rounded_to(Format::bf16));
  EXPECT_EQ(scaled.verdict, Verdict::fail);
  EXPECT_THAT(scaled.causes, IsEmpty());
}

TEST(Diagnosis, NamesAForbiddenPointThatWouldLetItPass) {
  const Problem problem = stress_problem("rms_norm", "normal", Format::bf16);
  const Judgement judgement =
      Judge(problem, {{}, "", {}, {"normalised"}}).judge(emulate(problem, {.rounds_inside = true}));
  EXPECT_THAT(judgement.causes, ::testing::Contains(Field(&Cause::point, "normalised")));
}

TEST(Diagnosis, OffersNoPointThatLeavesAFewRowsWrong) {
  const Problem problem = stress_problem("rms_norm", "normal", Format::bf16);
  const Tensor out =
      altered(emulate(problem, {.rounds_inside = true}),
              [](double value, Index flat) { return flat / 1024 == 7 ? 1.1 * value : value; });
  EXPECT_THAT(Judge(problem, {{}, "", {}, {"normalised"}}).judge(out).causes, IsEmpty());
}

TEST(Diagnosis, BlamesAnOutputOfNansOnHighScoresOnAMissingMaximum) {
  const Problem problem = stress_problem("attention", "high_scores", Format::bf16);
  const Judgement judgement =
      judged(problem, altered(emulate(problem), [](double, Index) { return not_a_number; }));
  EXPECT_EQ(judgement.location.pattern, ErrorPattern::non_finite);
  ASSERT_EQ(judgement.causes.size(), 1);
  EXPECT_EQ(judgement.causes.front().name, "unstable_softmax");
}

void expect_mistakes_alike_in_any_block(Problem problem, const Op& output) {
  problem.op = &output;
  const Slicer slicer(problem);
  const Rows block = slicer.blocks(slicer.all_rows()).back();
  const Setting setting{problem.sizes, problem.attributes, Format::bf16, output.features};
  for (const Mistake& mistake : mistakes_of(output, setting, default_points(output))) {
    const Op op = with_mistake(output, mistake);
    const Array whole = run_exactly(op, slicer, block);
    const Array last = run_exactly(op, slicer, {block.back()});
    for (Index col = 0; col < last.cols(); ++col) {
      const double expected = whole(whole.rows() - 1, col);
      ASSERT_TRUE(is_same(last[col], expected) ||
                  std::abs(last[col] - expected) < 1e-9 * (1 + std::abs(expected)))
          << op.name << " " << op.output << ": " << mistake.text;
    }
  }
}

bool is_representative(const Case& each, const Op& form) {
  const bool is_plain_form = form.features.size() == (form.is_backward() ? 1 : 0);
  const bool is_unusual =
      each.name == "all_features" || each.name == "bias_for_all" || each.name == "paged+varlen";
  return is_unusual ? is_plain_form
                    : each.purpose == Purpose::typical && each.features == form.features;
}

TEST(Mistakes, GiveARowTheSameResultInAnyBlock) {
  for (const Op& plain : all_ops()) {
    for (const Op* form : main_forms(plain)) {
      for (Case each : stress_cases(*form, Format::bf16)) {
        if (!is_representative(each, *form)) {
          continue;
        }
        Sizes small = each.sizes;
        for (auto& [name, size] : small) {
          size = std::min<Index>(size, 20);
        }
        each.sizes = resized(*find_form(plain, each.features), each.sizes, small);
        const Problem problem = generate_problem(plain, each, Format::bf16, 0);
        for (const Op* output : problem.op->outputs()) {
          expect_mistakes_alike_in_any_block(with_choices(problem, rounded_outputs(problem)),
                                             *output);
        }
      }
    }
  }
}

TEST(Mistakes, AnotherMaskInAValuesGradientGoesByTheQueriesPositions) {
  // A causal mask that is transposed leaves the first key to the first query alone.
  const Op& form = *find_form(*find_op("attention"), {backward_feature});
  const Op& grad_v = form.gradients.back();
  const Slice slice{{{"q", Array(3, 1, 0)},
                     {"k", Array(3, 1, 0)},
                     {"v", Array(3, 1, 0)},
                     {"grad_out", Array(3, 1, 6)}},
                    {{"causal", true}, {"scale", 1.0}},
                    {0},
                    {{"seq", 3}, {"dim", 1}}};
  const std::vector<Mistake> mistakes =
      mistakes_of(grad_v, {slice.sizes, slice.attributes, Format::bf16}, {});
  const auto found = std::ranges::find(mistakes, "the mask is transposed", &Mistake::text);
  ASSERT_NE(found, mistakes.end());
  Arithmetic exact;
  EXPECT_NEAR(with_mistake(grad_v, *found).formula(exact, slice)[0], 2, 1e-12);
}

}  // namespace
}  // namespace ulpgate::testing

// No correct kernel may fail on rows whose rounding errors agree with each other.
// ULPGATE_TRIALS sets how many random problems each op and dtype gets.
#include <gtest/gtest.h>

#include <cstdlib>
#include <iostream>

#include "harness/base/process.h"
#include "harness/verdict/judge.h"
#include "harness/verdict/tests/emulated_kernels.h"
#include "reference/cases/fillers.h"

namespace ulpgate {
namespace {

using testing::SumOrder;

/// A value of the whole tensor, and one of the row.
double of_tensor(const Draw& d, Index which) {
  return d.at(0, which).normal();
}

double of_row(const Draw& d, Index which) {
  return d.at(d.row, which).normal();
}

const std::vector<std::pair<std::string, Filler>>& kinds() {
  static const std::vector<std::pair<std::string, Filler>> all = {
      {"normal", normal()},
      {"ones", constant(1)},
      {"constant", [](const Draw& d) { return of_tensor(d, 0); }},
      {"constant rows", [](const Draw& d) { return of_row(d, 0); }},
      {"nearly constant", [](const Draw& d) { return of_tensor(d, 0) * (1 + 1e-3 * d.normal()); }},
      {"two-valued", [](const Draw& d) { return of_tensor(d, d.uniform() < 0.5 ? 0 : 1); }},
      {"two-valued rows", [](const Draw& d) { return of_row(d, d.uniform() < 0.9 ? 0 : 1); }},
      {"signs", [](const Draw& d) { return d.uniform() < 0.5 ? 1 : -1; }},
      {"alternating", [](const Draw& d) { return of_row(d, d.col % 2); }},
      {"halves", [](const Draw& d) { return of_row(d, 2 * d.col / d.cols); }},
      {"two kinds of row",
       [](const Draw& d) { return d.at(2 * d.position / d.length, d.col).normal(); }},
      {"small integers", [](const Draw& d) { return std::round(d.normal()); }},
      {"powers of two",
       [](const Draw& d) { return std::ldexp(1, -static_cast<int>(8 * d.uniform())); }},
      {"sparse", [](const Draw& d) { return d.sparse(0.03); }},
      {"one-hot", [](const Draw& d) { return d.col == d.row % d.cols ? 1 : 0; }},
      {"ascending", &Draw::ascending},
      {"descending", [](const Draw& d) { return 1 - d.ascending(); }},
      {"ramp",
       [](const Draw& d) { return static_cast<double>(d.row + 1) / static_cast<double>(d.rows); }},
      {"heavy-tailed", [](const Draw& d) { return d.heavy_tailed(1000); }},
      {"log-normal", [](const Draw& d) { return std::exp(2 * d.normal()) / 8; }},
      {"massive", [](const Draw& d) { return d.col == 0 ? 30 : 0.01 * (2 + d.uniform()); }},
      {"repeated", [](const Draw& d) { return of_tensor(d, d.col); }},
  };
  return all;
}

/// Half of the problems have inputs of one kind, and half a mixture.
Case random_case(const Op& op, std::uint64_t trial) {
  std::uint64_t counter = 0;
  const auto pick = [&](const auto& choices) {
    return *std::next(choices.begin(),
                      static_cast<Index>(random_bits(trial, counter++) % choices.size()));
  };
  using Choices = std::initializer_list<Index>;
  Case result;
  result.sizes = {{"rows", pick(Choices{1, 7, 40})},
                  {"n", pick(Choices{5, 64, 781, 4096, 8192})},
                  {"batch", 1},
                  {"heads", 1},
                  {"seq", pick(Choices{2, 67, 256, 600})},
                  {"dim", pick(Choices{8, 64})},
                  {"tokens", pick(Choices{1, 12})},
                  {"h", pick(Choices{24, 200, 1024})},
                  {"i", pick(Choices{40, 512})}};
  if (op.name == "attention") {
    result.attributes["causal"] = pick(Choices{0, 1}) == 1;
  }
  for (const Input& input : op.inputs) {
    const auto& [kind, filler] =
        trial % 2 == 0 ? kinds()[trial / 2 % kinds().size()] : pick(kinds());
    result.name +=
        input.name + " " + kind + " " + to_string(shape_of(input.dimensions, result.sizes)) + "; ";
    result.fillers[input.name] = [is_weight = input.name.starts_with("w_"),
                                  fill = filler](const Draw& d) {
      return fill(d) * (is_weight ? d.fan_in_scale() / 4 : 1);
    };
  }
  return result;
}

class AwkwardInputs : public ::testing::TestWithParam<std::tuple<std::string, std::string>> {};

TEST_P(AwkwardInputs, FailNoCorrectKernel) {
  const Op& op = *find_op(std::get<0>(GetParam()));
  const Format dtype = parse_format(std::get<1>(GetParam())).value_or(Format::fp64);
  const std::uint64_t trials = std::stoul(environment("ULPGATE_TRIALS").value_or("44"));
  std::uint64_t checks = 0;
  std::uint64_t undecided = 0;
  double closest = 0;
  for (std::uint64_t trial = 0; trial < trials; ++trial) {
    const Case each = random_case(op, trial);
    const Problem problem = generate_problem(op, each, dtype, trial);
    Judge judge(problem, {});
    for (const testing::Variant variant : {testing::Variant{SumOrder::forward, false, 1000},
                                           {SumOrder::backward, true, 16},
                                           {SumOrder::lanes, true, 64},
                                           {SumOrder::pairwise, true, 1000}}) {
      const Judgement judgement = judge.judge(testing::emulate(problem, variant));
      EXPECT_NE(judgement.verdict, Verdict::fail)
          << "trial " << trial << ", order " << static_cast<int>(variant.order) << ": " << each.name
          << test_names.at(static_cast<std::size_t>(judgement.budget.tightest())) << " used "
          << judgement.budget.used();
      ++checks;
      undecided += judgement.verdict == Verdict::inconclusive ? 1 : 0;
      closest = std::max(closest, judgement.budget.used());
    }
  }
  // Some of these inputs overflow fp16, or cancel to nothing.
  EXPECT_LE(undecided, checks / 10);
  std::cout << checks << " checks, " << undecided << " inconclusive, closest " << closest << "\n";
}

INSTANTIATE_TEST_SUITE_P(
    Ops, AwkwardInputs,
    ::testing::Combine(::testing::Values("rms_norm", "attention", "swiglu_mlp"),
                       ::testing::Values("fp32", "fp16", "bf16")),
    [](const auto& each) { return std::get<0>(each.param) + "_" + std::get<1>(each.param); });

}  // namespace
}  // namespace ulpgate

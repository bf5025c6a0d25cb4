#include "harness/report/check/wording.h"

#include <fmt/format.h>

#include <algorithm>

#include "harness/base/text.h"
#include "harness/check/names.h"

namespace ulpgate {
namespace {

std::string explain_budget(const Judgement& judgement) {
  const BudgetUse& use = judgement.budget;
  if (use.used() == infinity) {
    return fmt::format("NaN or infinity does not match fp64 in {}",
                       counted(judgement.accuracy.non_finite, "element"));
  }
  const std::string row = with_commas(use.worst_row);
  std::string what;
  switch (use.tightest()) {
    case Test::element:
      what = "single elements are too far from fp64";
      break;
    case Test::row_rms:
      what = "the errors of row " + row + " are too large";
      break;
    case Test::rms:
      what = "the errors are too large throughout";
      break;
    case Test::row_bias:
      what = fmt::format("row {} is biased, by {:.2g} ULP {} zero on average", row,
                         std::abs(use.worst_row_bias),
                         use.worst_row_bias > 0 ? "away from" : "toward");
      break;
    case Test::bias:
      what = fmt::format("the outputs are {}% too {} on average",
                         figure(100 * std::abs(use.scale_error)),
                         use.scale_error > 0 ? "large" : "small");
  }
  return use.used() < far_beyond_budget
             ? fmt::format("{}: {} times the budget", what,
                           figure(use.used() > 1 ? std::max(use.used(), 1.01) : use.used()))
             : what + ": far beyond the budget";
}

std::string explain_doubt(const Judgement& judgement) {
  switch (judgement.doubt) {
    case Doubt::overflow:
      return "a correct kernel may overflow on these inputs, so some elements cannot be judged. "
             "Scale the inputs down, or use a wider dtype.";
    case Doubt::nothing_finite:
      return "the fp64 result is NaN or infinite everywhere, so there is nothing to judge";
    case Doubt::below_noise:
      return "a correct kernel's noise is as large as the result on these inputs: zeros would pass";
    case Doubt::loose_recipe:
      return "it is within the budget, but after a matrix product fp32 noise decides too many "
             "roundings to hold it to a recipe. Add --ulp N to compare with the recipe's value.";
    default:
      return "";
  }
}

std::string explain_rule(const CaseResult& result, const Rule& rule) {
  if (!result.judgement) {
    return result.failure;
  }
  const Judgement& judgement = *result.judgement;
  if (!judgement.reason.empty()) {
    return judgement.reason;
  }
  if (judgement.verdict != Verdict::fail) {
    return judgement.verdict == Verdict::pass ? "" : explain_doubt(judgement);
  }
  if (judgement.mismatches == 0) {
    return explain_budget(judgement);
  }
  const bool within_budget = judgement.budget.used() <= 1;
  return fmt::format("{} of {} {} not {}{}{}", with_commas(judgement.mismatches),
                     counted(judgement.accuracy.elements, "element"),
                     judgement.mismatches == 1 ? "is" : "are", rule.ulp ? "" : "those of ",
                     describe(rule), within_budget ? " (it is within the budget)" : "");
}

}  // namespace

std::string describe(const Rule& rule) {
  const std::string expected = rule.recipe.empty() ? "fp64" : "the recipe " + rule.recipe;
  if (!rule.ulp) {
    return rule.recipe.empty() ? "the error budget" : expected;
  }
  return *rule.ulp == 0 ? "equal to " + expected + ", rounded once"
                        : fmt::format("within {} ULP of {}", figure(*rule.ulp), expected);
}

std::string describe_inputs(const CaseResult& result) {
  std::string text = result.inputs + describe_sizes(*result.op, result.sizes);
  for (const auto& [name, value] : result.attributes) {
    text += fmt::format(" {}={}", name, to_text(value));
  }
  return text;
}

std::string explain(const CaseResult& result, const Rule& rule) {
  std::vector<std::string> reasons = {explain_rule(result, rule)};
  if (!result.outputs.empty() && result.judgement && !reasons.front().empty()) {
    reasons.front() = "in " + result.output + ", " + reasons.front();
  }
  for (const auto& [name, judgement] : result.outputs) {
    if (name != result.output && judgement.verdict == Verdict::fail) {
      reasons.push_back(name + " fails too");
    }
  }
  std::ranges::transform(result.objections, std::back_inserter(reasons), &Objection::message);
  std::erase(reasons, "");
  return join(reasons, {}, "; ");
}

std::string blind_spot(const CaseResult& result, const Rule& rule) {
  constexpr Index enough_elements = 1000;
  for (const auto& [name, judgement] : result.outputs) {
    if (result.verdict() == Verdict::pass && judgement.doubt == Doubt::below_noise) {
      return name + " is smaller than a correct kernel's noise here, so zeros would pass for it";
    }
  }
  if (!result.judgement || result.verdict() != Verdict::pass || rule.ulp ||
      result.judgement->budget.judged >= enough_elements ||
      result.judgement->budget.sampled_rows == 0) {
    return "";
  }
  const BudgetUse& use = result.judgement->budget;
  return fmt::format("with {} the statistics are weak: a scale error under {}% would not show",
                     counted(use.judged, "element"), figure(100 * use.resolution));
}

std::string replay_command(const CaseResult& result) {
  const Command& words = result.saved.replay;
  // The command for a recorded function names its own program.
  const bool takes_ulpgate = !words.empty() && result.op->formula != nullptr;
  return (takes_ulpgate ? "ulpgate " : "") + join(words, shell_quoted, " ");
}

std::string figure(double value) {
  if (std::abs(value) >= 100 && std::abs(value) < 1e10) {
    return with_commas(std::llround(value));
  }
  return fmt::format("{:.3g}", value);
}

std::string duration(double seconds) {
  if (seconds < 1e-3) {
    return figure(seconds * 1e6) + " us";
  }
  return seconds < 1 ? figure(seconds * 1e3) + " ms" : figure(seconds) + " s";
}

std::string percent(double share) {
  return fmt::format("{:.2f}%", share < 1 ? std::min(100 * share, 99.99) : 100.0);
}

}  // namespace ulpgate

#include "harness/report/check/failure_text.h"

#include <fmt/format.h>

#include <utility>

#include "harness/base/text.h"
#include "harness/report/check/diagnosis_wording.h"
#include "harness/report/check/fault_groups.h"
#include "harness/report/check/summary_text.h"
#include "harness/report/check/wording.h"

namespace ulpgate {
namespace {

std::string diagnosis(const CaseResult& worst, const SummaryRow& row, const Results& results) {
  const Rule& rule = results.rule;
  const Judgement judgement = worst.judgement.value_or(Judgement());
  std::string text;
  std::string_view label = "worst";
  for (const WrongElement& element : judgement.worst) {
    text += detail(std::exchange(label, ""),
                   describe(element, worst.output, rule.recipe.empty() ? "fp64" : rule.recipe));
  }
  if (judgement.location.elements > 0) {
    text += detail("where", describe(judgement.location));
  }
  if (!judgement.causes.empty()) {
    text += detail("likely", describe(judgement.causes, results.is_from_python));
  }
  if (const RecipeMatch* recipe = nearest_recipe(row.figures.recipes);
      recipe != nullptr &&
      ((recipe->followed && judgement.budget.used() <= 1) || !rule.recipe.empty())) {
    text += detail("recipe",
                   fmt::format("{} {} ({} of elements are equal)",
                               recipe->followed ? "it follows" : "the nearest is",
                               describe_recipe(*worst.op, recipe->name), percent(recipe->share())));
    if (recipe->followed && !rule.recipe.empty() && recipe->name != rule.recipe &&
        row.figures.budget_used <= 1) {
      text += detail(
          "", "both are right; the rule asks for " + describe_recipe(*worst.op, rule.recipe));
    }
  }
  return text;
}

std::string failure_details(const FaultGroup& group, const SummaryRow& row, const Results& results,
                            const TextStyle& style) {
  constexpr std::size_t max_named = 8;
  const CaseResult& worst = *group.front();
  std::vector<std::string> words = {
      heading(row.verdict), results.report.devices.empty() ? worst.file.string() : worst.kernel,
      worst.op->name, std::string(name_of(worst.dtype)), place_of(worst.subject())};
  if (!results.report.devices.empty()) {
    words.push_back(fmt::format("{} of {}", group.size(), counted(std::ssize(row.cases), "case")));
  }
  std::erase(words, "");
  std::string text = "\n" + painted(join(words, {}, "  "), row.verdict, style);
  text += detail(results.report.devices.empty() ? "why" : worst.name, explain(worst, results.rule));
  text += detail("inputs", describe_inputs(worst));
  text += diagnosis(worst, row, results);
  for (const auto& [label, line] : worst.annotation.lines) {
    text += detail(label, line);
  }
  if (group.size() > 1) {
    const auto others = std::span(group).subspan(1, std::min(group.size() - 1, max_named));
    const std::size_t unnamed = group.size() - 1 - others.size();
    text += detail("also", join(others, &CaseResult::name) +
                               (unnamed == 0 ? "" : fmt::format(" and {} more", unnamed)));
  }
  if (!worst.saved.sizes.empty() && worst.saved.sizes != worst.sizes) {
    text += detail("shrunk", "it still fails at " + describe_sizes(*worst.op, worst.saved.sizes));
  }
  if (!worst.saved.replay.empty()) {
    return text + detail("replay", replay_command(worst));
  }
  return text + (worst.saved.file.empty() ? "" : detail("saved", worst.saved.file));
}

}  // namespace

std::string failure_text(const SummaryRow& row, const Results& results, const TextStyle& style) {
  std::string text;
  for (const FaultGroup& group : fault_groups(row, results)) {
    text += failure_details(group, row, results, style);
  }
  return text;
}

}  // namespace ulpgate

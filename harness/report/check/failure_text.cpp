#include "harness/report/check/failure_text.h"

#include <fmt/format.h>

#include <utility>

#include "harness/base/text.h"
#include "harness/report/check/diagnosis_wording.h"
#include "harness/report/check/wording.h"

namespace ulpgate {
namespace {

std::string diagnosis(const CaseResult& worst, const Summary& summary, const Results& results) {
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
  if (const RecipeMatch* recipe = nearest_recipe(summary.recipes);
      recipe != nullptr &&
      ((recipe->followed && judgement.budget.used() <= 1) || !rule.recipe.empty())) {
    text += detail("recipe",
                   fmt::format("{} {} ({} of elements are equal)",
                               recipe->followed ? "it follows" : "the nearest is",
                               describe_recipe(*worst.op, recipe->name), percent(recipe->share())));
    if (recipe->followed && !rule.recipe.empty() && recipe->name != rule.recipe &&
        summary.budget_used <= 1) {
      text += detail(
          "", "both are right; the rule asks for " + describe_recipe(*worst.op, rule.recipe));
    }
  }
  return text;
}

std::string failure_details(const FaultGroup& group, const Summary& summary,
                            const Results& results, const TextStyle& style) {
  constexpr std::size_t max_named = 8;
  const CaseResult& worst = *group.front();
  std::vector<std::string> words = {heading(summary.verdict), subject_of(worst, results),
                                    worst.op->name, std::string(name_of(worst.dtype)),
                                    place_of(worst)};
  if (!results.targets.empty()) {
    words.push_back(
        fmt::format("{} of {}", group.size(), counted(std::ssize(summary.cases), "case")));
  }
  std::erase(words, "");
  std::string text = "\n" + painted(join(words, {}, "  "), summary.verdict, style);
  text += detail(results.targets.empty() ? "why" : worst.name, explain(worst, results.rule));
  text += detail("inputs", describe_inputs(worst));
  text += diagnosis(worst, summary, results);
  if (worst.movement) {
    const std::string how = describe(*worst.movement);
    text += detail("golden", worst.movement->file) + (how.empty() ? "" : detail("", how));
  }
  if (group.size() > 1) {
    const auto others = std::span(group).subspan(1, std::min(group.size() - 1, max_named));
    const std::size_t unnamed = group.size() - 1 - others.size();
    text += detail("also", join(others, &CaseResult::name) +
                               (unnamed == 0 ? "" : fmt::format(" and {} more", unnamed)));
  }
  if (!worst.saved_sizes.empty() && worst.saved_sizes != worst.sizes) {
    text += detail("shrunk", "it still fails at " + describe_sizes(*worst.op, worst.saved_sizes));
  }
  if (!worst.replay.empty()) {
    return text + detail("replay", replay_command(worst));
  }
  return text + (worst.saved.empty() ? "" : detail("saved", worst.saved));
}

}  // namespace

std::string place_of(const CaseResult& result) {
  return result.device.empty() ? "" : result.device + " " + result.arch;
}

std::string subject_of(const CaseResult& result, const Results& results) {
  return results.targets.empty() ? result.file.string() : result.kernel;
}

std::string failure_text(const Summary& summary, const Results& results, const TextStyle& style) {
  std::string text;
  for (const FaultGroup& group : summary.faults()) {
    text += failure_details(group, summary, results, style);
  }
  return text;
}

}  // namespace ulpgate

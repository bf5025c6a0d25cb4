#include "harness/report/text_report.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <utility>

#include "harness/base/text.h"
#include "harness/check/names.h"
#include "harness/report/costs.h"
#include "harness/report/diagnosis_wording.h"
#include "harness/report/summary.h"
#include "harness/report/table.h"
#include "harness/report/wording.h"

namespace ulpgate {
namespace {

std::string place_of(const CaseResult& result) {
  return result.device.empty() ? "" : result.device + " " + result.arch;
}

std::string subject_of(const CaseResult& result, const Results& results) {
  return results.targets.empty() ? result.file.string() : result.kernel;
}

std::string recipe_cell(const Summary& summary) {
  const RecipeMatch* nearest = nearest_recipe(summary.recipes);
  if (nearest == nullptr) {
    return "";
  }
  return nearest->followed
             ? nearest->name
             : fmt::format("~{} {:.0f}%", nearest->name, std::floor(100 * nearest->share()));
}

TableRow table_row(const Summary& summary, const Results& results, const TextStyle& style) {
  const CaseResult& first = summary.first();
  const Accuracy& accuracy = summary.accuracy;
  const auto measured = [&](const std::string& cell) {
    return accuracy.elements == 0 ? "-" : cell;
  };
  std::string cases = std::to_string(summary.cases.size());
  if (style.every_case || results.targets.empty()) {
    cases = results.targets.empty() ? first.op->name : first.name;
  }
  return {heading(summary.verdict),
          subject_of(first, results),
          std::string(name_of(first.dtype)),
          place_of(first),
          cases,
          measured(figure(accuracy.max_ulp)),
          measured(percent(accuracy.correct_share())),
          measured(std::abs(accuracy.bias_ulp()) < 100 ? fmt::format("{:+.3f}", accuracy.bias_ulp())
                                                       : figure(accuracy.bias_ulp())),
          measured(figure(std::ceil(100 * summary.budget_used)) + "%"),
          recipe_cell(summary),
          summary.from_simulator
              ? fmt::format("{} in {}", counted(summary.from_simulator->bits, "bit"),
                            with_commas(summary.from_simulator->elements))
              : "",
          summary.moved > 0 ? with_commas(summary.moved) : "",
          summary.verdict != Verdict::pass && summary.is_excused ? "known" : ""};
}

std::string table(const Results& results, const TextStyle& style) {
  const bool files = results.targets.empty();
  const std::string cases = style.every_case ? "case" : "cases";
  std::vector<TableRow> rows = {{"", files ? "file" : "kernel", "dtype", "device",
                                 files ? "op" : cases, "max ULP", "rounded", "bias ULP", "budget",
                                 "recipe", "unlike sim", "moved", ""}};
  std::vector<Verdict> verdicts;
  for (const Summary& summary : summarise(results, style.every_case)) {
    rows.push_back(table_row(summary, results, style));
    verdicts.push_back(summary.verdict);
  }
  return verdict_table(rows, "<<<<>>>>><>><", verdicts, style);
}

std::string diagnosis(const CaseResult& worst, const Summary& summary, const Rule& rule) {
  const Judgement judgement = worst.judgement.value_or(Judgement());
  std::string text;
  std::string_view label = "worst";
  for (const WrongElement& element : judgement.worst) {
    text += detail(std::exchange(label, ""),
                   describe(element, worst.output, rule.recipe.empty() ? "fp64" : rule.recipe));
  }
  if (judgement.whereabouts.elements > 0) {
    text += detail("where", describe(judgement.whereabouts));
  }
  if (!judgement.causes.empty()) {
    text += detail("likely", describe(judgement.causes));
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

std::string failure_details(const Summary& summary, const Results& results,
                            const TextStyle& style) {
  constexpr std::size_t most_named = 8;
  const std::vector<const CaseResult*> culprits = summary.culprits();
  const CaseResult& worst = *culprits.front();
  std::vector<std::string> words = {heading(summary.verdict), subject_of(worst, results),
                                    worst.op->name, std::string(name_of(worst.dtype)),
                                    place_of(worst)};
  if (!results.targets.empty()) {
    words.push_back(
        fmt::format("{} of {}", culprits.size(), counted(std::ssize(summary.cases), "case")));
  }
  std::erase(words, "");
  std::string text = "\n" + painted(join(words, {}, "  "), summary.verdict, style);
  text += detail(results.targets.empty() ? "why" : worst.name, explain(worst, results.rule));
  text += detail("inputs", describe_inputs(worst));
  text += diagnosis(worst, summary, results.rule);
  if (worst.movement) {
    const std::string how = describe(*worst.movement);
    text += detail("golden", worst.movement->file) + (how.empty() ? "" : detail("", how));
  }
  if (culprits.size() > 1) {
    const auto others = std::span(culprits).subspan(1, std::min(culprits.size() - 1, most_named));
    const std::size_t unnamed = culprits.size() - 1 - others.size();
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

/// Which kernels have each property, unless all do.
std::vector<std::string> property_lines(const Results& results) {
  std::vector<std::string> held;
  std::vector<std::string> lines;
  for (const Property property : all_properties) {
    bool is_tested = false;
    std::set<std::string> lacking;
    for (const CaseResult& result : results.cases) {
      const auto found = result.properties.find(property);
      is_tested = is_tested || found != result.properties.end();
      if (found != result.properties.end() && !found->second) {
        lacking.insert(result.kernel);
      }
    }
    if (!lacking.empty()) {
      lines.push_back(fmt::format("Not {}: {}.", name_of(property), join(lacking)));
    } else if (is_tested) {
      held.emplace_back(name_of(property));
    }
  }
  if (!held.empty()) {
    lines.push_back(fmt::format("Each case that passed was {}.", join(held, {}, " and ")));
  }
  return lines;
}

/// Kernels with the same gaps share a line.
std::vector<std::string> untested_lines(const Results& results) {
  std::map<std::string, std::vector<std::string>> by_kernel;
  for (const auto& [kernel, kind, why] : results.untested) {
    by_kernel[kernel].push_back(fmt::format("{} ({})", kind, why));
  }
  std::map<std::string, std::vector<std::string>> by_gaps;
  for (const auto& [kernel, gaps] : by_kernel) {
    by_gaps[join(gaps, {}, "; ")].push_back(kernel);
  }
  std::vector<std::string> lines;
  lines.reserve(by_gaps.size());
  for (const auto& [gaps, kernels] : by_gaps) {
    lines.push_back(
        fmt::format("Untested{}: {}.", by_gaps.size() == 1 ? "" : " in " + join(kernels), gaps));
  }
  return lines;
}

/// One line for each kernel's points, with those of its op's forms together.
std::vector<std::string> contract_lines(const Results& results) {
  std::vector<std::pair<const CaseResult*, Points>> contracts;
  for (const CaseResult& result :
       results.rule.ulp ? std::span<const CaseResult>() : results.cases) {
    if (contracts.empty() || contracts.back().first->kernel != result.kernel ||
        contracts.back().first->op->name != result.op->name) {
      contracts.emplace_back(&result, Points());
    }
    contracts.back().second.insert(result.contract.begin(), result.contract.end());
  }
  std::vector<std::string> parts;
  for (const auto& [result, points] : contracts) {
    const std::string part = fmt::format("{} may round {}", result->op->name,
                                         points.empty() ? "nowhere" : "at " + join(points));
    if (std::ranges::count(parts, part) == 0) {
      parts.push_back(part);
    }
  }
  constexpr std::size_t most_listed = 3;
  const bool are_usual = results.rule.allow.empty() && results.rule.forbid.empty();
  if (parts.size() > most_listed && are_usual) {
    return {"Contract: `ulpgate ops OP` shows where each op may round."};
  }
  for (std::string& part : parts) {
    part = fmt::format("Contract: {}.", part);
  }
  return parts;
}

/// Lines under the table, each said once.
std::vector<std::string> footnotes(const Results& results) {
  std::vector<std::string> lines;
  const auto say = [&](const std::string& line) {
    if (std::ranges::count(lines, line) == 0) {
      lines.push_back(line);
    }
  };
  std::ranges::for_each(contract_lines(results), say);
  for (const Summary& summary : summarise(results, true)) {
    const CaseResult& result = summary.first();
    // The suite's small and large cases are so on purpose, and others make up for them.
    if (result.file.empty() && !results.at_given_shape) {
      continue;
    }
    const std::string name =
        result.file.empty() ? result.op->name + " " + result.name : result.file.string();
    std::string line = name + ": " + describe_inputs(result);
    if (result.judgement && result.judgement->budget.rows < result.judgement->rows) {
      line +=
          fmt::format("; all {} rows screened, and {} or more given the full budget",
                      with_commas(result.judgement->rows), result.judgement->budget.sampled_rows);
    }
    say(line);
    if (const std::string blind = blind_spot(result, results.rule); !blind.empty()) {
      say(fmt::format("{} in {}: {}", name, name_of(result.dtype), blind));
    }
  }
  std::ranges::for_each(property_lines(results), say);
  std::ranges::for_each(untested_lines(results), say);
  for (const Target& target : results.targets) {
    if (target.device() == "cuda") {
      say(fmt::format("cuda {} is {}.", target.arch, target.gpu_name));
    } else if (target.simulated) {
      say(simulator_note);
    }
  }
  for (const KnownFailure& known : results.known_failures) {
    // One shard may hold just the cases that pass.
    if (known.failures > 0 || (known.cases > 0 && results.shard.count == 1)) {
      say(describe_known_failure(known.kernel, known.failures, known.reason));
    }
  }
  std::ranges::for_each(results.notes, say);
  return lines;
}

std::string headline(const Results& results) {
  const Verdict verdict = results.verdict();
  const Index all = std::ssize(results.cases);
  const Index these = std::ranges::count(results.cases, verdict, &CaseResult::verdict);
  const std::string count = counted(all, results.targets.empty() ? "file" : "case");
  return fmt::format(
      "{}  {}{}. Rule: {}.", heading(verdict),
      verdict == Verdict::pass ? count : with_commas(these) + " of " + count,
      results.shard.count == 1
          ? ""
          : fmt::format(", in shard {} of {}", results.shard.number, results.shard.count),
      results.golden_rule.empty() ? describe(results.rule) : results.golden_rule);
}

}  // namespace

std::string text_report(const Results& results, const TextStyle& style) {
  std::string text =
      painted(headline(results), results.verdict(), style) + "\n" + table(results, style);
  text += cost_table(results);
  text += "\n" + printable(join(footnotes(results), {}, "\n")) + "\n";
  for (const Summary& summary : summarise(results, results.command == "golden diff")) {
    if (!summary.is_excused) {
      text += failure_details(summary, results, style);
    }
  }
  return text;
}

}  // namespace ulpgate

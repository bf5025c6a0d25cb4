#include "harness/report/text_report.h"

#include <fmt/core.h>

#include <set>

#include "harness/base/text.h"
#include "harness/check/names.h"
#include "harness/report/costs.h"
#include "harness/report/summary.h"
#include "harness/report/table.h"
#include "harness/report/wording.h"

namespace ulpgate {
namespace {

std::string heading(Verdict verdict) {
  constexpr std::array<std::string_view, 3> words = {"PASS", "INCONCLUSIVE", "FAIL"};
  return std::string(words.at(static_cast<std::size_t>(verdict)));
}

/// Colours the verdict with which a line starts.
std::string painted(const std::string& line, Verdict verdict, const TextStyle& style) {
  constexpr std::array<int, 3> colours = {32, 33, 31};
  const std::string word = heading(verdict);
  const std::string rest = printable(line.substr(word.size()));
  return (style.colour ? fmt::format("\x1b[1;{}m{}\x1b[0m",
                                     colours.at(static_cast<std::size_t>(verdict)), word)
                       : word) +
         rest + "\n";
}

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
  const std::vector<Summary> summaries = summarise(results, style.every_case);
  for (const Summary& summary : summaries) {
    rows.push_back(table_row(summary, results, style));
  }
  const std::vector<std::string> lines = lay_out(rows, "<<<<>>>>><>><");
  std::string text = lines.front() + "\n";
  for (std::size_t i = 0; i < summaries.size(); ++i) {
    text += painted(lines[i + 1], summaries[i].verdict, style);
  }
  return text;
}

std::string detail(std::string_view label, const std::string& text) {
  return printable(fmt::format("  {:<9} {}\n", label, text));
}

std::string describe_inputs(const CaseResult& result) {
  std::string text = join(
      dimensions_of(*result.op),
      [&](const std::string& name) { return fmt::format("{}={}", name, result.sizes.at(name)); },
      " ");
  for (const auto& [name, value] : result.attributes) {
    text += fmt::format(" {}={}", name, to_text(value));
  }
  return text;
}

std::string describe_contract(const CaseResult& result) {
  return result.contract.empty() ? "nowhere" : "at " + join(result.contract);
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
  const std::string expected = results.rule.recipe.empty() ? "fp64" : results.rule.recipe;
  std::string_view label = "worst";
  for (const WrongElement& element : worst.judgement.value_or(Judgement()).worst) {
    text += detail(std::exchange(label, ""),
                   fmt::format("out{} = {:.7g} ({:a}), {} gives {:.9g}; {} ULP",
                               to_string(element.index), element.actual, element.actual, expected,
                               element.expected, figure(element.ulp)));
  }
  if (const RecipeMatch* recipe = nearest_recipe(summary.recipes);
      recipe != nullptr && (recipe->followed || !results.rule.recipe.empty())) {
    text += detail("recipe", fmt::format("{} {} ({} of elements are equal)",
                                         recipe->followed ? "it follows" : "the nearest is",
                                         recipe->name, percent(recipe->share())));
  }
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
  return text + (worst.replay.empty() ? "" : detail("replay", replay_command(worst)));
}

/// Lines under the table, each said once.
std::vector<std::string> footnotes(const Results& results) {
  std::vector<std::string> lines;
  const auto say = [&](const std::string& line) {
    if (std::ranges::count(lines, line) == 0) {
      lines.push_back(line);
    }
  };
  for (const CaseResult& result : results.cases) {
    if (!results.rule.ulp) {
      say(fmt::format("Contract: {} may round {}.", result.op->name, describe_contract(result)));
    }
  }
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
  for (const Target& target : results.targets) {
    say(target.simulated ? "sim is the simulator: those results are not from a GPU."
                         : fmt::format("cuda {} is {}.", target.arch, target.gpu_name));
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

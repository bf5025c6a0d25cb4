#include "harness/report/check/text_report.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <utility>

#include "harness/base/text.h"
#include "harness/check/names.h"
#include "harness/report/check/costs.h"
#include "harness/report/check/diagnosis_wording.h"
#include "harness/report/check/failure_text.h"
#include "harness/report/check/summary.h"
#include "harness/report/table.h"
#include "harness/report/check/wording.h"

namespace ulpgate {
namespace {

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
          measured(budget_cell(summary.budget_used)),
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

std::string describe_lack(Property property, const std::string& kernels) {
  if (is_adjective(property)) {
    return fmt::format("Not {}: {}.", name_of(property), kernels);
  }
  return fmt::format(
      "{}: {}.",
      property == Property::propagates_nan
          ? "A NaN or an infinity in an input does not reach the output of"
          : "A second backward pass, as with retain_graph=True, gives wrong gradients in",
      kernels);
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
      lines.push_back(describe_lack(property, join(lacking)));
    } else if (is_tested && property == Property::propagates_nan) {
      lines.emplace_back("A NaN or an infinity in an input reaches the output.");
    } else if (is_tested && is_adjective(property)) {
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
  constexpr std::size_t max_listed = 3;
  const bool are_usual = results.rule.allow.empty() && results.rule.forbid.empty();
  if (parts.size() > max_listed && are_usual) {
    return {"Contract: `ulpgate ops OP` shows where each op may round."};
  }
  for (std::string& part : parts) {
    part = fmt::format("Contract: {}.", part);
  }
  return parts;
}

/// For the gradients that follow a named recipe closely.
std::vector<std::string> gradient_recipe_lines(const Results& results) {
  constexpr double min_share = 0.9;
  std::vector<std::string> lines;
  for (const Summary& summary : summarise(results, false)) {
    for (const auto& [gradient, recipes] : summary.gradient_recipes) {
      if (const RecipeMatch* nearest = nearest_recipe(recipes);
          nearest != nullptr && nearest->share() >= min_share) {
        lines.push_back(fmt::format("{}: {} is nearest to the recipe {}.",
                                    subject_of(summary.first(), results), gradient->output,
                                    describe_recipe(*gradient, nearest->name)));
      }
    }
  }
  return lines;
}

/// Of users' own kernels.
std::vector<std::string> target_lines(const Results& results) {
  std::map<std::string, std::set<std::string>> by_source;
  for (const CaseResult& result : results.cases) {
    if (!result.target.empty() && result.source != result.kernel) {
      by_source[result.source].insert(result.target);
    }
  }
  std::vector<std::string> lines;
  lines.reserve(by_source.size());
  for (const auto& [source, targets] : by_source) {
    lines.push_back(fmt::format("{} ran as built for {}.", source, join(targets)));
  }
  return lines;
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
      line += fmt::format(
          "; every element of {} rows is bounded, and the statistics are from {} or more",
          with_commas(result.judgement->rows), result.judgement->budget.sampled_rows);
    }
    say(line);
    if (const std::string blind = blind_spot(result, results.rule); !blind.empty()) {
      say(fmt::format("{} in {}: {}", name, name_of(result.dtype), blind));
    }
  }
  std::ranges::for_each(gradient_recipe_lines(results), say);
  std::ranges::for_each(target_lines(results), say);
  std::ranges::for_each(property_lines(results), say);
  std::ranges::for_each(untested_lines(results), say);
  for (const Target& target : results.targets) {
    if (target.device() == "cuda") {
      say(fmt::format("cuda {} is {}.", target.arch, target.gpu_name));
    } else if (target.simulated) {
      say(simulator_note);
      say(untested_on_simulator);
    }
  }
  for (const KnownFailure& known : results.known_failures) {
    // One shard may hold just the cases that pass.
    if (known.failures > 0 || (known.cases > 0 && results.shard.count == 1)) {
      say(describe_known_failure(known.kernel, known.failures, known.reason));
    }
  }
  std::ranges::for_each(notes_of(results), say);
  return lines;
}

std::string headline(const Results& results) {
  const Verdict verdict = results.verdict();
  const Index all = std::ssize(results.cases);
  const Index these = std::ranges::count_if(results.cases, [&](const CaseResult& result) {
    return result.verdict() == verdict && result.known_failure.empty();
  });
  const std::string count = counted(all, results.targets.empty() ? "file" : "case");
  const std::string extent = these > 0
                                 ? with_commas(these) + " of " + count
                                 : count + (results.not_run.empty() ? ", of which none passed"
                                                                    : ", but not all was checked");
  return fmt::format(
      "{}  {}{}. Rule: {}.", heading(verdict), verdict == Verdict::pass ? count : extent,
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
  text += "\n" + join(footnotes(results), printable, "\n") + "\n";
  for (const Summary& summary : summarise(results, results.command == "golden diff")) {
    if (!summary.is_excused) {
      text += failure_text(summary, results, style);
    }
  }
  return text;
}

}  // namespace ulpgate

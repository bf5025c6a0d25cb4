#include "harness/report/check/text_report.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <utility>

#include "harness/base/text.h"
#include "harness/check/names.h"
#include "harness/report/check/diagnosis_wording.h"
#include "harness/report/check/failure_text.h"
#include "harness/report/check/records.h"
#include "harness/report/check/summary_text.h"
#include "harness/report/check/wording.h"

namespace ulpgate {
namespace {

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
  for (const auto& [kernel, kind, why] : results.report.untested) {
    std::vector<std::string>& gaps = by_kernel[kernel];
    if (kind == "feature" && !gaps.empty() && gaps.back().starts_with(kind)) {
      gaps.back().insert(gaps.back().size() - 1, ", " + why);
    } else {
      gaps.push_back(fmt::format("{} ({})", kind, why));
    }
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
std::vector<std::string> gradient_recipe_lines(const Results& results, const Report& report) {
  constexpr double min_share = 0.9;
  std::vector<std::string> lines;
  for (const SummaryRow& row : summarise(report)) {
    std::map<const Op*, Figures> totals;
    for (const std::size_t place : row.cases) {
      const CaseResult& result = results.cases[place];
      for (const Op& gradient : result.op->gradients) {
        if (const auto own = result.outputs.find(gradient.output); own != result.outputs.end()) {
          totals[&gradient] += {own->second.accuracy, 0, 0, own->second.recipes, {}};
        }
      }
    }
    const CaseRecord& first = report.cases[row.cases.front()];
    for (const auto& [gradient, figures] : totals) {
      if (const RecipeMatch* nearest = nearest_recipe(figures.recipes);
          nearest != nullptr && nearest->share() >= min_share) {
        lines.push_back(fmt::format("{}: {} is nearest to the recipe {}.",
                                    report.devices.empty() ? first.file : first.subject.kernel,
                                    gradient->output, describe_recipe(*gradient, nearest->name)));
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

/// Where references ran, unless all did on the CPU as planned.
std::vector<std::string> reference_lines(const Results& results) {
  std::map<std::string, Index> cases;
  std::vector<std::string> lines;
  for (const CaseResult& result : results.cases) {
    if (result.judgement && result.judgement->reference_device != "cpu") {
      cases[result.judgement->reference_device] += 1;
    }
    if (result.judgement && !result.judgement->reference_note.empty() && lines.empty()) {
      lines.push_back(result.judgement->reference_note);
    }
  }
  for (const auto& [device, count] : cases) {
    lines.push_back(fmt::format(
        "The reference of {} ran on {}, and the CPU agreed on the rows that it checked.",
        counted(count, "case"), device));
  }
  return lines;
}

/// Lines under the table, each said once.
std::vector<std::string> footnotes(const Results& results, const Report& report) {
  std::vector<std::string> lines;
  const auto say = [&](const std::string& line) {
    if (std::ranges::count(lines, line) == 0) {
      lines.push_back(line);
    }
  };
  std::ranges::for_each(contract_lines(results), say);
  for (const CaseResult& result : results.cases) {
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
  std::ranges::for_each(gradient_recipe_lines(results, report), say);
  std::ranges::for_each(target_lines(results), say);
  std::ranges::for_each(reference_lines(results), say);
  std::ranges::for_each(property_lines(results), say);
  std::ranges::for_each(untested_lines(results), say);
  std::ranges::for_each(notes_of(report), say);
  return lines;
}

}  // namespace

std::string text_report(const Results& results, const TextStyle& style) {
  const Report report = report_of(results);
  std::string text =
      summary_text(report, style) + "\n" + join(footnotes(results, report), printable, "\n") + "\n";
  for (const SummaryRow& row : summarise(report, report.command == "golden diff")) {
    if (!row.is_excused) {
      text += failure_text(row, results, style);
    }
  }
  return text;
}

}  // namespace ulpgate

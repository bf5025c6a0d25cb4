#include "harness/report/compare_report.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "harness/base/text.h"
#include "harness/report/diagnosis_wording.h"
#include "harness/report/json_cases.h"
#include "harness/report/table.h"
#include "harness/report/wording.h"

namespace ulpgate {
namespace {

using json::Json;

Verdict verdict_of(const ComparedTensor& row) {
  return row.passes() ? Verdict::pass : Verdict::fail;
}

std::string rule_of(const ComparedFiles& results) {
  return results.ulp ? fmt::format("within {} ULP", figure(*results.ulp)) : "equal";
}

std::string why(const ComparedTensor& row, const ComparedFiles& results) {
  if (!row.is_on_both_sides()) {
    return row.actual_dtype.empty() ? "it is on the expected side alone"
                                    : "it is on the actual side alone";
  }
  const TensorComparison& comparison = row.comparison;
  std::vector<std::string> reasons;
  if (comparison.dtypes_clash) {
    reasons.push_back(fmt::format("it is {}, and {} is expected{}", row.actual_dtype,
                                  row.expected_dtype,
                                  results.ulp ? "" : " (--ulp N rounds one to the other)"));
  }
  if (comparison.mismatches > 0) {
    reasons.push_back(fmt::format("{} of {} not {}", with_commas(comparison.mismatches),
                                  counted(comparison.elements, "element"), rule_of(results)));
  }
  if (comparison.non_finite > 0) {
    reasons.push_back("NaN or infinity does not match in " + with_commas(comparison.non_finite));
  }
  return join(reasons, {}, "; ");
}

bool are_both_right(const ComparedTensor& row) {
  return !row.judged.empty() &&
         std::ranges::count(row.judged, Verdict::pass, &CaseResult::verdict) == 2;
}

std::string describe_side(const CaseResult& side) {
  const Judgement judgement = side.judgement.value_or(Judgement());
  if (side.verdict() != Verdict::pass) {
    return fmt::format("{}: {}{}{}", side.verdict() == Verdict::fail ? "wrong" : "undecided",
                       explain(side, {}), judgement.causes.empty() ? "" : "; it ",
                       describe(judgement.causes));
  }
  const RecipeMatch* recipe = nearest_recipe(judgement.recipes);
  if (recipe == nullptr) {
    return "right; in fp32 the order of its sums decides the last bits";
  }
  return recipe->followed
             ? "right; it follows " + describe_recipe(*side.op, recipe->name)
             : fmt::format("right; it is nearest to {} ({} of elements are equal)",
                           describe_recipe(*side.op, recipe->name), percent(recipe->share()));
}

std::string details(const ComparedTensor& row, const ComparedFiles& results) {
  std::string text = detail("why", why(row, results));
  std::string_view label = "worst";
  for (const WrongElement& element : row.comparison.worst) {
    text += detail(std::exchange(label, ""), describe(element, "", "the expected side"));
  }
  if (!row.judged.empty()) {
    const CaseResult& first = row.judged.front();
    text +=
        detail("against",
               fmt::format("fp64 {}, with {}{}", first.op->name, describe_inputs(first),
                           are_both_right(row) ? ": both are right, and round differently" : ""));
    text += detail("expected", describe_side(first)) +
            detail("actual", describe_side(row.judged.back()));
  }
  return text;
}

std::string table(const ComparedFiles& results, const TextStyle& style) {
  constexpr std::size_t most_listed = 12;
  std::vector<TableRow> rows = {
      {"", "tensor", "shape", "dtype", "unequal", "mismatches", "max ULP"}};
  std::vector<Verdict> verdicts;
  for (const ComparedTensor& row : results.tensors) {
    const bool is_listed = results.tensors.size() <= most_listed || !row.passes();
    if (!style.every_case && (!is_listed || verdicts.size() == most_listed)) {
      continue;
    }
    const auto measured = [&](const std::string& cell) {
      return row.is_on_both_sides() ? cell : "-";
    };
    const auto dtype = [](const std::string& name) { return name.empty() ? "none" : name; };
    verdicts.push_back(verdict_of(row));
    rows.push_back({heading(verdicts.back()), row.name, to_string(row.shape),
                    row.expected_dtype == row.actual_dtype
                        ? row.actual_dtype
                        : dtype(row.expected_dtype) + " -> " + dtype(row.actual_dtype),
                    measured(with_commas(row.comparison.unequal)),
                    measured(with_commas(row.comparison.mismatches)),
                    measured(figure(row.comparison.max_ulp))});
  }
  const std::size_t unlisted = results.tensors.size() - verdicts.size();
  return (verdicts.empty() ? "" : verdict_table(rows, "<<<<>>>", verdicts, style)) +
         (unlisted == 0 ? "" : fmt::format("--verbose lists {} more.\n", unlisted));
}

}  // namespace

std::string text_report(const ComparedFiles& results, const TextStyle& style) {
  const auto& tensors = results.tensors;
  const auto first = std::ranges::find_if_not(tensors, &ComparedTensor::passes);
  const Index failures = std::ranges::count(tensors, false, &ComparedTensor::passes);
  std::string text = painted(fmt::format("{}  {}{}. Rule: {}.", heading(results.verdict()),
                                         failures == 0 ? "" : with_commas(failures) + " of ",
                                         counted(std::ssize(tensors), "tensor"), rule_of(results)),
                             results.verdict(), style);
  if (first != tensors.end()) {
    text +=
        printable("\nThe first that differs is " + first->name + "\n") + details(*first, results);
  }
  text += "\n" + table(results, style);
  for (const std::string& note : results.notes) {
    text += printable(note) + "\n";
  }
  return text;
}

std::string json_report(const ComparedFiles& results) {
  Json body = {{"rule", {{"ulp", results.ulp ? json::count(*results.ulp) : Json()}}},
               {"first_difference", nullptr},
               {"tensors", Json::array()},
               {"notes", results.notes}};
  for (const ComparedTensor& row : results.tensors) {
    const TensorComparison& comparison = row.comparison;
    Json object = {{"name", row.name},
                   {"verdict", name_of(verdict_of(row))},
                   {"elements", comparison.elements},
                   {"mismatches", comparison.mismatches},
                   {"max_ulp", json::count(comparison.max_ulp)},
                   {"unequal", comparison.unequal},
                   {"non_finite_mismatches", comparison.non_finite},
                   {"shape", row.shape},
                   {"expected_dtype", json::text_or_null(row.expected_dtype)},
                   {"actual_dtype", json::text_or_null(row.actual_dtype)},
                   {"message", json::text_or_null(why(row, results))},
                   {"worst", json::worst_list(comparison.worst)}};
    if (!row.judged.empty()) {
      object["judged"] = {{"both_right", are_both_right(row)},
                          {"expected", json::case_object(row.judged.front(), {})},
                          {"actual", json::case_object(row.judged.back(), {})}};
    }
    if (!row.passes() && body["first_difference"].is_null()) {
      body["first_difference"] = row.name;
    }
    body["tensors"].push_back(object);
  }
  return json::finish(name_of(results.verdict()), body);
}

}  // namespace ulpgate

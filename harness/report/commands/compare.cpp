#include "harness/report/commands/compare.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "harness/base/text.h"
#include "harness/report/check/diagnosis_wording.h"
#include "harness/report/check/records.h"
#include "harness/report/check/wording.h"
#include "harness/report/table.h"
#include "harness/results/json_values.h"
#include "harness/results/report_json.h"

namespace ulpgate {
namespace {

using json::Json;

std::string rule_of(const ComparedFiles& results) {
  return results.ulp ? fmt::format("within {} ULP", figure(*results.ulp)) : "equal";
}

std::string why(const Compared& row, const ComparedFiles& results) {
  if (!row.reason.empty()) {
    return row.reason;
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

bool are_both_right(const Compared& row) {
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

std::string details(const Compared& row, const ComparedFiles& results) {
  std::string text = detail("why", why(row, results));
  if (row.closeness && row.comparison.unequal > 0) {
    text += detail("overall", fmt::format("relative error {:.3g}, cosine {:.8g}",
                                          row.closeness->relative_error, row.closeness->cosine));
  }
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

TableRow table_row(const Compared& row) {
  const auto measured = [&](const std::string& cell) { return row.reason.empty() ? cell : "-"; };
  const auto dtype = [](const std::string& name) { return name.empty() ? "none" : name; };
  const bool has_closeness = row.closeness && row.comparison.unequal > 0;
  return {heading(row.verdict),
          row.name,
          to_string(row.shape),
          row.expected_dtype == row.actual_dtype
              ? row.actual_dtype
              : dtype(row.expected_dtype) + " -> " + dtype(row.actual_dtype),
          measured(with_commas(row.comparison.unequal)),
          measured(with_commas(row.comparison.mismatches)),
          measured(figure(row.comparison.max_ulp)),
          has_closeness ? fmt::format("{:.2e}", row.closeness->relative_error) : "",
          has_closeness ? fmt::format("{:.6f}", row.closeness->cosine) : ""};
}

constexpr std::size_t max_listed = 12;

std::string table(const ComparedFiles& results, const TextStyle& style) {
  std::vector<TableRow> rows = {
      {"", "tensor", "shape", "dtype", "unequal", "mismatches", "max ULP", "rel. error", "cosine"}};
  std::vector<Verdict> verdicts;
  const auto tensors =
      static_cast<std::size_t>(std::ranges::count_if(results.items, &Compared::is_tensor));
  for (const Compared& row : results.items) {
    const bool is_listed = tensors <= max_listed || row.verdict != Verdict::pass;
    if (row.is_tensor && (style.every_case || (is_listed && verdicts.size() < max_listed))) {
      verdicts.push_back(row.verdict);
      rows.push_back(table_row(row));
    }
  }
  const std::size_t unlisted = tensors - verdicts.size();
  return (verdicts.empty() ? "" : verdict_table(rows, "<<<<>>>>>", verdicts, style)) +
         (unlisted == 0 ? "" : fmt::format("--verbose lists {} more.\n", unlisted));
}

/// The values that differ, and all that was not checked.
std::string remarks(const ComparedFiles& results, const Coverage& coverage,
                    const TextStyle& style) {
  std::vector<std::string> lines;
  for (const Compared& row : results.items) {
    if (!row.is_tensor && row.verdict == Verdict::fail) {
      lines.push_back(fmt::format("Differs: {}: {}.", row.name, row.reason));
    }
  }
  for (const auto& [what, reason] : coverage.unchecked) {
    lines.push_back(fmt::format("Not checked: {}: {}.", what, reason));
  }
  const bool has_remarks = !lines.empty();
  if (const std::size_t count = lines.size(); count > max_listed && !style.every_case) {
    lines.resize(max_listed);
    lines.push_back(fmt::format("--verbose lists {} more.", count - max_listed));
  }
  if (has_remarks) {
    lines.emplace_back("--ignore NAME leaves one out.");
  }
  if (!coverage.excused.empty()) {
    lines.push_back(
        fmt::format("--ignore left out {}.", counted(std::ssize(coverage.excused), "name")));
  }
  lines.insert(lines.end(), results.notes.begin(), results.notes.end());
  return join(lines, [](const std::string& line) { return printable(line) + "\n"; }, "");
}

/// "2 of 30 tensors, 1 of 4 values"
std::string extent(const ComparedFiles& results) {
  std::vector<std::string> parts;
  for (const bool is_tensor : {true, false}) {
    const Index all = std::ranges::count(results.items, is_tensor, &Compared::is_tensor);
    const Index failed = std::ranges::count_if(results.items, [&](const Compared& row) {
      return row.is_tensor == is_tensor && row.verdict == Verdict::fail;
    });
    if (is_tensor || all > 0) {
      parts.push_back((results.verdict() == Verdict::fail ? with_commas(failed) + " of " : "") +
                      counted(all, is_tensor ? "tensor" : "value"));
    }
  }
  return join(parts);
}

/// A tensor comes before any value, since it is what one looks for.
const Compared* first_difference(const ComparedFiles& results) {
  const Compared* first = nullptr;
  for (const Compared& row : results.items) {
    if (row.verdict == Verdict::fail &&
        (first == nullptr || (row.is_tensor && !first->is_tensor))) {
      first = &row;
    }
  }
  return first;
}

Json tensor_object(const Compared& row, const ComparedFiles& results) {
  const TensorComparison& comparison = row.comparison;
  Json object = {{"name", row.name},
                 {"verdict", name_of(row.verdict)},
                 {"elements", comparison.elements},
                 {"mismatches", comparison.mismatches},
                 {"max_ulp", json::count(comparison.max_ulp)},
                 {"relative_error", row.closeness ? Json(row.closeness->relative_error) : Json()},
                 {"cosine", row.closeness ? Json(row.closeness->cosine) : Json()},
                 {"unequal", comparison.unequal},
                 {"non_finite_mismatches", comparison.non_finite},
                 {"shape", row.shape},
                 {"expected_dtype", json::text_or_null(row.expected_dtype)},
                 {"actual_dtype", json::text_or_null(row.actual_dtype)},
                 {"message", json::text_or_null(why(row, results))},
                 {"worst", json_of(comparison.worst)}};
  if (!row.judged.empty()) {
    object["judged"] = {{"both_right", are_both_right(row)},
                        {"expected", json_of(record_of(row.judged.front(), {}))},
                        {"actual", json_of(record_of(row.judged.back(), {}))}};
  }
  return object;
}

}  // namespace

std::string text_report(const ComparedFiles& results, const TextStyle& style) {
  const Coverage coverage = results.coverage();
  const Verdict verdict = verdict_of(coverage);
  std::string text =
      painted(fmt::format("{}  {}{}. Rule: {}.", heading(verdict), extent(results),
                          verdict == Verdict::inconclusive ? ", but not all was checked" : "",
                          rule_of(results)),
              verdict, style);
  if (const Compared* first = first_difference(results)) {
    const bool is_by_name = !results.is_in_order_of_saving && coverage.failed > 1;
    text += fmt::format("\nThe first that differs is {}{}\n{}", printable(first->name),
                        is_by_name ? " (by name: the files keep no order of saving)" : "",
                        details(*first, results));
  }
  return text + "\n" + table(results, style) + remarks(results, coverage, style);
}

std::string json_report(const ComparedFiles& results) {
  const Compared* first = first_difference(results);
  Json body = {{"rule", {{"ulp", results.ulp ? json::count(*results.ulp) : Json()}}},
               {"first_difference", first == nullptr ? Json() : Json(first->name)},
               {"order", results.is_in_order_of_saving ? "saving" : "name"},
               {"tensors", Json::array()},
               {"values", Json::array()},
               {"coverage", json_of(results.coverage())},
               {"notes", results.notes}};
  for (const Compared& row : results.items) {
    if (row.is_tensor) {
      body["tensors"].push_back(tensor_object(row, results));
    } else {
      body["values"].push_back({{"name", row.name},
                                {"verdict", name_of(row.verdict)},
                                {"message", json::text_or_null(row.reason)}});
    }
  }
  return json::finish(name_of(results.verdict()), body);
}

}  // namespace ulpgate

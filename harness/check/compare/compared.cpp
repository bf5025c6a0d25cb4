#include "harness/check/compare/compared.h"

#include <fmt/format.h>

#include <charconv>

namespace ulpgate {
namespace {

bool is_whole(std::string_view text) {
  return text.find_first_not_of("-0123456789") == std::string_view::npos;
}

std::string shown(const std::string& text) {
  return number_in(text) ? text : fmt::format("'{:.60}{}'", text, text.size() > 60 ? "..." : "");
}

}  // namespace

std::optional<double> number_in(std::string_view text) {
  double value = 0;
  const auto [end, code] = std::from_chars(text.begin(), text.end(), value);
  return code == std::errc() && end == text.end() ? std::optional(value) : std::nullopt;
}

Compared compared_tensors(const StoredTensor& expected, const StoredTensor& actual,
                          std::optional<double> ulp) {
  Compared item{.name = "",
                .shows_nothing = actual.size() == 0,
                .shape = actual.shape,
                .expected_dtype = expected.dtype.name,
                .actual_dtype = actual.dtype.name,
                .comparison = compare_tensors(expected, actual, ulp)};
  if (expected.dtype.kind == Dtype::Kind::floating && actual.dtype.kind == Dtype::Kind::floating) {
    item.closeness = item.comparison.unequal == 0 ? Closeness() : closeness_of(expected, actual);
  }
  if (!item.comparison.passes()) {
    item.verdict = Verdict::fail;
  } else if (is_all_nan(actual)) {
    // One NaN alone is the usual way to save "none yet".
    item.shows_nothing = true;
    if (actual.size() > 1) {
      item.verdict = Verdict::inconclusive;
      item.reason = "every element is NaN on both sides";
    }
  }
  return item;
}

Compared compared_values(const std::string& expected, const std::string& actual,
                         std::optional<double> ulp) {
  Compared item{.name = "", .is_tensor = false};
  const std::optional<double> ours = number_in(expected);
  const std::optional<double> theirs = number_in(actual);
  bool is_close = expected == actual;
  if (!is_close && ours && theirs && !(is_whole(expected) && is_whole(actual))) {
    const Layout single = layout(Format::fp32);
    const bool are_single =
        round_to(single, *ours) == *ours && round_to(single, *theirs) == *theirs;
    item.comparison.max_ulp =
        ulp_distance(are_single ? single : layout(Format::fp64), *ours, *theirs);
    is_close = item.comparison.max_ulp <= ulp.value_or(0);
  }
  if (!is_close) {
    item.verdict = Verdict::fail;
    item.reason = fmt::format("it is {}, and {} is expected", shown(actual), shown(expected));
  }
  return item;
}

Coverage ComparedFiles::coverage() const {
  Coverage coverage{.excused = ignored};
  bool has_evidence = false;
  for (const Compared& item : items) {
    coverage.add(item.verdict, {item.name, item.reason});
    has_evidence = has_evidence || (item.is_tensor && !item.shows_nothing);
  }
  if (!has_evidence) {
    coverage.unchecked.push_back({"every tensor", "none holds a number"});
  }
  return coverage;
}

}  // namespace ulpgate

#include "harness/report/check/diagnosis_wording.h"

#include <fmt/format.h>

#include <algorithm>

#include "harness/base/text.h"
#include "harness/report/check/wording.h"

namespace ulpgate {
namespace {

std::string describe_range(const IndexRange& range) {
  const std::string& name = range.dimension;
  const bool reaches_end = range.last == range.size - 1;
  if (range.first == range.last) {
    return fmt::format("{} = {}{}", name, range.first, reaches_end ? " (the last)" : "");
  }
  std::string remark;
  if (range.step > 1) {
    remark = fmt::format(" (one in every {})", range.step);
  } else if (reaches_end) {
    remark = fmt::format(" (the last {})", with_commas(range.size - range.first));
  }
  return fmt::format("{} = {} to {}{}", name, range.first, range.last, remark);
}

/// Whether the last two ranges are a block whose sides are powers of two, and aligned.
bool is_tile(const std::vector<IndexRange>& ranges) {
  const auto is_side = [](const IndexRange& range) {
    const Index length = range.last - range.first + 1;
    return length >= 8 && range.step == 1 && range.first % length == 0 &&
           std::has_single_bit(static_cast<std::uint64_t>(length));
  };
  return ranges.size() >= 2 && std::all_of(ranges.end() - 2, ranges.end(), is_side);
}

}  // namespace

std::string describe(const ErrorLocation& location) {
  constexpr std::array<std::string_view, 8> patterns = {
      ", never written",         ", all NaN or infinite", ", all zero",     ", all too near zero",
      ", all too far from zero", ", all too low",         ", all too high", ""};
  if (location.elements == 0) {
    return "";
  }
  const std::string lead = is_tile(location.ranges) ? "only in one tile: " : "only where ";
  return fmt::format("{} wrong{}, {}", counted(location.elements, "element"),
                     patterns.at(static_cast<std::size_t>(location.pattern)),
                     location.ranges.empty()
                         ? "all over the output"
                         : lead + join(location.ranges, describe_range, " and "));
}

std::string describe(const Cause& cause, bool in_python) {
  const std::string text = cause.text + (cause.library.empty() ? "" : ", as in " + cause.library);
  if (!cause.point.empty()) {
    return in_python ? fmt::format("passes if {} (allow=\"{}\")", text, cause.point)
                     : fmt::format("passes if {} (--allow {})", text, cause.point);
  }
  if (cause.setting.empty()) {
    return "matches if " + text;
  }
  const std::vector<std::string> sides = split(cause.setting, '=');
  const auto option = [&](const std::string& value) {
    const char* quote = sides.front() == "min_amax" ? "" : "\"";
    return in_python ? fmt::format("{0}={2}{1}{2}", sides.front(), value, quote)
                     : fmt::format("--set {}={}", sides.front(), value);
  };
  if (sides.front() != "empty_rows") {
    return fmt::format("matches if {} ({} accepts that)", text, option(sides.back()));
  }
  const std::string accepting =
      sides.back() == "ignored" ? "" : option(sides.back()) + " accepts that, and ";
  return fmt::format("matches if {} ({}{} leaves such rows out)", text, accepting,
                     option("ignored"));
}

std::string describe(const std::vector<Cause>& causes, bool in_python) {
  return join(causes, [=](const Cause& cause) { return describe(cause, in_python); }, "; or ");
}

std::string describe_recipe(const Op& op, const std::string& name) {
  const Recipe* recipe = find_recipe(op, name);
  const Points points = recipe == nullptr ? Points() : recipe->points;
  return name + (points.empty() ? ", which rounds only its result"
                                : ", which also rounds at " + join(points));
}

std::string describe(const WrongElement& element, std::string_view tensor,
                     std::string_view source) {
  return fmt::format("{}{} = {:.9g} ({:a}), {} gives {:.9g}{}", tensor, to_string(element.index),
                     element.actual, element.actual, source, element.expected,
                     std::isnan(element.ulp) ? "" : "; " + figure(element.ulp) + " ULP");
}

}  // namespace ulpgate

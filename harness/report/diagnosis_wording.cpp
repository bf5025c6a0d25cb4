#include "harness/report/diagnosis_wording.h"

#include <fmt/format.h>

#include <algorithm>

#include "harness/base/text.h"
#include "harness/report/wording.h"

namespace ulpgate {
namespace {

std::string describe_stretch(const Stretch& stretch) {
  const std::string& name = stretch.dimension;
  const bool reaches_end = stretch.last == stretch.size - 1;
  if (stretch.first == stretch.last) {
    return fmt::format("{} = {}{}", name, stretch.first, reaches_end ? " (the last)" : "");
  }
  std::string remark;
  if (stretch.step > 1) {
    remark = fmt::format(" (one in every {})", stretch.step);
  } else if (reaches_end) {
    remark = fmt::format(" (the last {})", with_commas(stretch.size - stretch.first));
  }
  return fmt::format("{} = {} to {}{}", name, stretch.first, stretch.last, remark);
}

/// Whether the last two stretches are a block whose sides are powers of two, and aligned.
bool is_tile(const std::vector<Stretch>& stretches) {
  const auto is_side = [](const Stretch& stretch) {
    const Index length = stretch.last - stretch.first + 1;
    return length >= 8 && stretch.step == 1 && stretch.first % length == 0 &&
           std::has_single_bit(static_cast<std::uint64_t>(length));
  };
  return stretches.size() >= 2 && std::all_of(stretches.end() - 2, stretches.end(), is_side);
}

}  // namespace

std::string describe(const Whereabouts& whereabouts) {
  constexpr std::array<std::string_view, 8> manners = {
      ", never written",         ", all NaN or infinite", ", all zero",     ", all too near zero",
      ", all too far from zero", ", all too low",         ", all too high", ""};
  if (whereabouts.elements == 0) {
    return "";
  }
  const std::string lead = is_tile(whereabouts.stretches) ? "only in one tile: " : "only where ";
  return fmt::format("{} wrong{}, {}", counted(whereabouts.elements, "element"),
                     manners.at(static_cast<std::size_t>(whereabouts.manner)),
                     whereabouts.stretches.empty()
                         ? "all over the output"
                         : lead + join(whereabouts.stretches, describe_stretch, " and "));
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
    return in_python ? fmt::format("{}=\"{}\"", sides.front(), value)
                     : fmt::format("--set {}={}", sides.front(), value);
  };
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
  return fmt::format("{}{} = {:.9g} ({:a}), {} gives {:.9g}; {} ULP", tensor,
                     to_string(element.index), element.actual, element.actual, source,
                     element.expected, figure(element.ulp));
}

}  // namespace ulpgate

#include "harness/modes/golden/movement.h"

#include <fmt/format.h>

#include "harness/base/text.h"
#include "harness/results/json_values.h"

namespace ulpgate {
namespace {

std::string describe(const Movement& movement) {
  std::vector<std::string> parts;
  if (movement.elements > 0) {
    parts.push_back(fmt::format("{} moved toward fp64, and {} away from it",
                                with_commas(movement.toward_fp64),
                                with_commas(movement.away_from_fp64)));
  }
  for (const auto& [what, values] : movement.changes) {
    const auto shown = [](const std::string& value) { return value.empty() ? "none" : value; };
    parts.push_back(what == "ptx_hash" ? "the PTX has changed"
                                       : fmt::format("the {} was {}, and is {}", what,
                                                     shown(values.first), shown(values.second)));
  }
  if (movement.elements > 0 && !movement.changes.contains("toolchain")) {
    parts.emplace_back("the toolchain is the same");
  }
  return join(parts, {}, "; ");
}

}  // namespace

Annotation annotation_of(const Movement& movement) {
  using json::Json;
  Json object = {{"state", movement.state},
                 {"file", movement.file.string()},
                 {"moved", movement.elements},
                 {"toward_fp64", movement.toward_fp64},
                 {"away_from_fp64", movement.away_from_fp64},
                 {"changes", Json::object()}};
  for (const auto& [what, values] : movement.changes) {
    object["changes"][what] = {{"was", values.first}, {"is", values.second}};
  }
  Annotation annotation{
      {{"golden", movement.file}}, std::make_shared<Json>(Json{{"golden", object}}), {}};
  if (const std::string how = describe(movement); !how.empty()) {
    annotation.lines.emplace_back("", how);
  }
  annotation.figures.moved = movement.elements;
  return annotation;
}

}  // namespace ulpgate

#include "reference/op.h"

#include <algorithm>

namespace ulpgate {

const std::vector<Op>& all_ops() {
  static const std::vector<Op> ops = {rms_norm_op(), attention_op(), swiglu_mlp_op()};
  return ops;
}

std::vector<const Op*> every_op() {
  std::vector<const Op*> ops;
  for (const Op& op : all_ops()) {
    ops.push_back(&op);
  }
  return ops;
}

const Op* find_op(std::string_view name) {
  const auto found = std::ranges::find(all_ops(), name, &Op::name);
  return found == all_ops().end() ? nullptr : &*found;
}

const Recipe* find_recipe(const Op& op, std::string_view name) {
  const auto found = std::ranges::find(op.recipes, name, &Recipe::name);
  return name.empty() || found == op.recipes.end() ? nullptr : &*found;
}

std::vector<Case> stress_cases(const Op& op, Format dtype) {
  std::vector<Case> cases = op.cases(dtype);
  const Case plain = cases.front();
  for (Case& each : cases) {
    each.sizes.insert(plain.sizes.begin(), plain.sizes.end());
    each.fillers.insert(plain.fillers.begin(), plain.fillers.end());
  }
  return cases;
}

std::vector<std::string> dimensions_of(const Op& op) {
  std::vector<std::string> names;
  for (const Input& input : op.inputs) {
    for (const std::string& name : input.dimensions) {
      if (std::ranges::find(names, name) == names.end()) {
        names.push_back(name);
      }
    }
  }
  return names;
}

Points default_points(const Op& op) {
  Points points;
  for (const Point& point : op.points) {
    if (point.allowed_by_default) {
      points.insert(point.name);
    }
  }
  return points;
}

Filler normal(double scale, double mean) {
  return [=](const Draw& draw) { return mean + scale * draw.normal(); };
}

Filler constant(double value) {
  return [=](const Draw& /*draw*/) { return value; };
}

}  // namespace ulpgate

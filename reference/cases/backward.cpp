#include "reference/cases/backward.h"

#include <algorithm>

#include "reference/cases/fillers.h"

namespace ulpgate {
namespace {

Op gradient_op(Op op, const Gradient& gradient) {
  const Input source = *std::ranges::find(op.inputs, gradient.input, &Input::name);
  op.output = "grad_" + source.name;
  op.output_dimensions = source.dimensions;
  op.output_holds = source.holds;
  op.output_role = source.role;
  for (Input& input : op.inputs) {
    input.role = std::max(input.role, source.role);
  }
  op.formula = gradient.formula;
  op.mistakes = gradient.mistakes;
  op.statistics = gradient.statistics;
  op.recipes_fix_bits = false;
  op.recipes = {{"", default_points(op)}};
  for (const Points& order : op.backward.orders) {
    op.recipes.push_back({"", order});
  }
  std::ranges::copy(op.backward.recipes, std::back_inserter(op.recipes));
  op.precedents.insert(op.backward.precedents.begin(), op.backward.precedents.end());
  return op;
}

}  // namespace

Op backward_form(Op op) {
  op.features.insert(backward_feature);
  op.inputs.push_back({grad_out, op.output_dimensions, Role::per_row, op.output_holds});
  std::ranges::copy(op.backward.points, std::back_inserter(op.points));
  op.golden_cases = {{"odd", {}}};
  op.flops = nullptr;
  std::vector<Op> gradients;
  gradients.reserve(op.backward.gradients.size());
  for (const Gradient& gradient : op.backward.gradients) {
    gradients.push_back(gradient_op(op, gradient));
  }
  op.gradients = gradients;
  return op;
}

std::vector<Case> backward_cases(const Op& op, Format dtype) {
  const Backward& backward = op.backward;
  std::vector<Case> cases = op.cases(dtype);
  cases.front().fillers[grad_out] = normal();
  // Loss scaling makes it large, though never so large that a correct fp16 gradient overflows.
  const double loss_scale = dtype == Format::fp16 ? 64 : 1e4;
  const double small = dtype == Format::fp16 ? 0x1p-6 : 1e-8;
  cases.push_back({"loss_scaled", Purpose::values, {}, {{grad_out, normal(loss_scale)}}});
  cases.push_back({"grad_tiny", Purpose::values, {}, {{grad_out, normal(small)}}});
  cases.push_back({"grad_offset", Purpose::values, {}, {{grad_out, normal(1, 2)}}});
  std::ranges::copy(backward.more_cases, std::back_inserter(cases));
  for (Case& each : cases) {
    each.features.insert(backward_feature);
    if (const auto smaller = backward.smaller.find(each.name); smaller != backward.smaller.end()) {
      for (const auto& [dimension, size] : smaller->second) {
        each.sizes[dimension] = size;
      }
    }
  }
  std::erase_if(cases, [&](const Case& each) {
    return backward.left_out.contains(each.name) || find_form(op, each.features) == nullptr;
  });
  return cases;
}

}  // namespace ulpgate

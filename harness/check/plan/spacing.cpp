#include "harness/check/plan/spacing.h"

#include <algorithm>

#include "reference/cases/backward.h"

namespace ulpgate {
namespace {

// Rows stay as well aligned as dense ones are.
constexpr Index row_gap = 64;
// A stride to the last of five slices still fits 32 bits, as launchers often need.
constexpr Index fewest_slices = 5;
constexpr Index farthest_offset = (Index{1} << 32U) + (Index{1} << 24U);

/// The gradients that autograd sends for out.sum(), for a sum over rows, and for one over columns.
void add_broadcast_cases(const Op& op, const Case& plain, std::vector<SpacedCase>& cases) {
  const auto add = [&](const std::string& name, Spacing spacing) {
    Case each = plain;
    each.name = name;
    each.fillers[grad_out] = [spacing](const Draw& d) {
      return spacing == Spacing::one_value ? 1
                                           : d.at(spacing == Spacing::one_row ? 0 : d.row,
                                                  spacing == Spacing::one_row ? d.col : 0)
                                                 .normal();
    };
    cases.push_back({each, spacing, {{grad_out, spacing}}});
  };
  add("grad_of_sum", Spacing::one_value);
  if (!op.gives_column()) {
    add("grad_one_row", Spacing::one_row);
    add("grad_one_column", Spacing::one_column);
  }
}

}  // namespace

std::vector<SpacedCase> spaced_cases(const Op& op, Case plain) {
  // Kernels take these contiguous.
  std::vector<Input> inputs = op.inputs;
  std::erase_if(inputs, [](const Input& each) {
    return each.dimensions.empty() || each.holds == Holds::int32 || each.holds == Holds::e2m1;
  });
  plain.purpose = Purpose::values;
  for (const Input& input : inputs) {
    if (const auto slices = plain.sizes.find(input.dimensions.front());
        slices != plain.sizes.end()) {
      slices->second = std::max(slices->second, fewest_slices);
    }
  }
  std::vector<SpacedCase> cases;
  const auto add = [&](const std::string& name, Spacing spacing) -> Spacings& {
    cases.push_back({plain, spacing, {}});
    cases.back().values.name = name;
    return cases.back().spacings;
  };
  Spacings& fused = add("fused_slices", Spacing::fused);
  for (const Input& input : inputs) {
    if (input.role != Role::shared) {
      fused[input.name] = Spacing::fused;
    }
  }
  // Each on its own, since one tensor's strides are often used for another.
  for (const Input& input : inputs) {
    if (input.dimensions.size() > 1) {
      add("strided_" + input.name, Spacing::padded)[input.name] = Spacing::padded;
      add("distant_" + input.name, Spacing::distant)[input.name] = Spacing::distant;
    }
    add("stepped_" + input.name, Spacing::stepped)[input.name] = Spacing::stepped;
  }
  if (op.is_backward() && !op.output_dimensions.empty()) {
    add_broadcast_cases(op, plain, cases);
  }
  return cases;
}

std::string_view feature_for(Spacing spacing) {
  constexpr std::array<std::string_view, spacing_names.size()> features = {
      "", "strided", "strided", "any_strides", "huge_index", "backward", "backward", "backward"};
  return features.at(static_cast<std::size_t>(spacing));
}

bool takes(const KernelInfo& kernel, Spacing spacing) {
  if (is_broadcast(spacing)) {
    return kernel.uses_autograd;
  }
  return spacing == Spacing::dense || kernel.declares(feature_for(spacing)) ||
         (feature_for(spacing) == "strided" && kernel.declares("any_strides"));
}

Shape strides_of(const Shape& shape, Spacing spacing) {
  const std::size_t last = shape.size() - 1;
  if (is_broadcast(spacing)) {
    Shape strides(shape.size(), 0);
    strides[last] = spacing == Spacing::one_row ? 1 : 0;
    for (std::size_t axis = last; spacing == Spacing::one_column && axis > 0; --axis) {
      strides[axis - 1] = axis == last ? 1 : strides[axis] * shape[axis];
    }
    return strides;
  }
  Shape strides(shape.size(), spacing == Spacing::stepped ? 2 : 1);
  for (std::size_t axis = last; axis > 0; --axis) {
    const Index row_or_slice = axis == last ? row_gap : strides[axis];
    const Index gap = spacing == Spacing::padded ? row_or_slice : 0;
    strides[axis - 1] = strides[axis] * shape[axis] + (spacing == Spacing::stepped ? 1 : gap);
  }
  if (spacing == Spacing::fused && shape.size() == 4) {
    const Index token = 3 * shape[1] * shape[3];
    strides = {shape[2] * token, shape[3], token, 1};
  } else if (spacing == Spacing::fused && last > 0) {
    std::for_each(strides.begin(), strides.end() - 1, [](Index& stride) { stride *= 3; });
  } else if (spacing == Spacing::distant && last > 0 && shape[0] > 1) {
    strides[0] += (farthest_offset / (shape[0] - 1) / row_gap + 1) * row_gap;
  }
  return strides;
}

}  // namespace ulpgate

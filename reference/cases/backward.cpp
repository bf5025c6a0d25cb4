#include "reference/cases/backward.h"

#include <algorithm>

#include "reference/cases/fillers.h"

namespace ulpgate {

std::vector<Case> backward_cases(const Op& op, std::vector<Case> cases, Format dtype) {
  const Backward& backward = op.backward;
  cases.front().fillers[grad_out] = normal();
  for (const Input& input : backward.inputs) {
    cases.front().fillers[input.name] = normal();
  }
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

// For tests: right outputs of any op, from its own formula.
#pragma once

#include "harness/verdict/budget/exact_outputs.h"
#include "harness/verdict/budget/replays.h"

namespace ulpgate::testing {

/// Each is the fp64 result, rounded once.
inline Tensors rounded_outputs(const Problem& problem) {
  const std::map<std::string, Array> exact = exact_outputs(problem);
  Tensors outputs;
  for (const Op* output : problem.op->outputs()) {
    outputs[output->output] = rounded_output(problem, *output, exact.at(output->output));
  }
  return outputs;
}

/// One of the op's stress cases, forward or backward, at other sizes where they are given.
inline Problem case_problem(const Op& op, const std::string& name, bool is_backward, Format dtype,
                            const Sizes& sizes) {
  const std::vector<Case> cases =
      stress_cases(is_backward ? *find_form(op, {backward_feature}) : op, dtype);
  Case chosen = *std::ranges::find(cases, name, &Case::name);
  chosen.sizes = resized(*find_form(op, chosen.features), chosen.sizes, sizes);
  return generate_problem(op, chosen, dtype, 0);
}

}  // namespace ulpgate::testing

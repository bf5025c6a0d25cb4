// For tests: right outputs of any op, from its own formula.
#pragma once

#include "harness/verdict/budget/replays.h"

namespace ulpgate::testing {

/// Each is the fp64 result, rounded once.
inline Tensors rounded_outputs(Problem problem) {
  Tensors outputs;
  for (const Op* output : problem.op->outputs()) {
    problem.op = output;
    const Array exact = run_exactly(Slicer(problem));
    Tensor& tensor = outputs[output->output] =
        Tensor(format_of(output->output_holds, problem.dtype),
               shape_of(output->output_dimensions, problem.sizes));
    tensor.write(0, exact.reshaped(1, exact.size()).row(0));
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

#include "harness/verdict/budget/exact_outputs.h"

#include <algorithm>

#include "harness/verdict/budget/replays.h"

namespace ulpgate {

std::vector<const Op*> in_order_of_need(const Op& form) {
  std::vector<const Op*> outputs = form.outputs();
  std::ranges::stable_partition(outputs,
                                [&](const Op* each) { return each != &form && each->misfit; });
  return outputs;
}

Problem with_choices(Problem problem, const Tensors& outputs) {
  for (const Input& choice : problem.op->choices) {
    if (const auto given = outputs.find(choice.name); given != outputs.end()) {
      problem.inputs[choice.name] =
          given->second.reshaped(shape_of(choice.dimensions, problem.sizes));
    }
  }
  return problem;
}

std::map<std::string, Array> exact_outputs(const Problem& problem, Tensors given) {
  std::map<std::string, Array> results;
  for (const Op* output : in_order_of_need(*problem.op)) {
    Problem own = with_choices(problem, given);
    own.op = output;
    const Array& exact = results[output->output] = run_exactly(Slicer(own));
    if (output->misfit) {
      given.emplace(output->output, rounded_output(problem, *output, exact));
    }
  }
  return results;
}

Tensor rounded_output(const Problem& problem, const Op& output, const Array& exact) {
  Tensor tensor(format_of(output.output_holds, problem.dtype),
                shape_of(output.output_dimensions, problem.sizes));
  tensor.write(0, exact.reshaped(1, exact.size()).row(0));
  return tensor;
}

}  // namespace ulpgate

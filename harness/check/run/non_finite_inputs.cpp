#include <algorithm>

#include "harness/base/text.h"
#include "harness/check/run/checker.h"
#include "reference/cases/backward.h"

namespace ulpgate {
namespace {

Tensor with_last_element(const Tensor& tensor, double value) {
  Tensor copy(tensor.format(), tensor.shape());
  std::ranges::copy(tensor.bytes(), copy.bytes().begin());
  copy.write(copy.size() - 1, {&value, 1});
  return copy;
}

bool are_finite(const Array& values) {
  return std::all_of(values.data(), values.data() + values.size(),
                     [](double x) { return std::isfinite(x); });
}

bool is_finite(const NamedTensor& output) {
  return are_finite(output.tensor.slice(0, output.tensor.rows()));
}

/// In fp64.
bool is_all_finite(Problem problem) {
  return std::ranges::all_of(problem.op->outputs(), [&](const Op* output) {
    problem.op = output;
    return are_finite(run_exactly(Slicer(problem)));
  });
}

}  // namespace

void Trial::try_non_finite_inputs(const Problem& problem, bool is_plain, Outcome& outcome) const {
  const bool is_wanted = is_plain || request_.required.contains(Property::propagates_nan);
  if (!is_wanted || outcome.result.verdict() != Verdict::pass) {
    return;
  }
  const Op& op = *problem.op;
  std::vector<std::string> hidden;
  for (const Input& input : op.inputs) {
    if (input.holds != Holds::tested_dtype && input.name != grad_out) {
      continue;
    }
    for (const double value : {not_a_number, infinity}) {
      Problem spoiled = problem;
      spoiled.spacings.clear();
      spoiled.inputs[input.name] = with_last_element(problem.inputs.at(input.name), value);
      // A kernel that refuses such an input has not hidden it.
      const Reply reply = launch(request_for(spoiled), spoiled);
      if (!reply.outputs.empty() && std::ranges::all_of(reply.outputs, is_finite) &&
          !is_all_finite(spoiled)) {
        hidden.push_back((std::isnan(value) ? "a NaN in " : "an infinity in ") + input.name);
      }
    }
  }
  record(Property::propagates_nan,
         hidden.empty() ? "" : "no output shows " + join(hidden, {}, ", nor "), outcome.result);
}

}  // namespace ulpgate

// What a kernel must also get right, once its first output has passed. A new guard is a function
// here, and an entry in the list of Checker::judge_and_guard.
#include <fmt/format.h>

#include <algorithm>

#include "harness/base/text.h"
#include "harness/check/plan/suite.h"
#include "harness/check/run/checker.h"
#include "harness/verdict/problem/crop.h"
#include "reference/cases/backward.h"

namespace ulpgate {
namespace {

Tensor with_last_element(const Tensor& tensor, double value) {
  Tensor copy(tensor.format(), tensor.shape());
  std::ranges::copy(tensor.bytes(), copy.bytes().begin());
  copy.write(copy.size() - 1, {&value, 1});
  return copy;
}

bool is_finite(const NamedTensor& output) {
  Array values(1, output.tensor.size());
  output.tensor.read(0, values.row(0));
  return are_finite(values);
}

/// Whether several rows have one row of an output between them, as they do a block's scale.
bool shares_outputs(const Problem& problem) {
  const Op& op = *problem.op;
  return std::ranges::any_of(op.others, [&](const Op& other) {
    const std::string& rows = other.output_dimensions.front();
    return std::ranges::count(op.size_rule.derived, rows) > 0 &&
           problem.sizes.at(rows) != problem.inputs.at(op.inputs.front().name).rows();
  });
}

}  // namespace

void Checker::run_twice() {
  RunKernel run = request_for(problem_);
  run.turns_warps = true;
  const Index count = run_again(run, "only its second run fails, as with a race");
  if (count > 0 || result.verdict() == Verdict::pass) {
    record(Property::deterministic,
           count == 0 ? "" : "two runs differ in " + counted(count, "element"));
  }
}

void Checker::run_after_other_values() {
  RunKernel run = request_for(problem_);
  // The built-in kernels keep nothing between calls, and the gaps between strides hold no values.
  if (!run.strides.empty() || kernel_.is_built_in()) {
    return;
  }
  run.follows_other_call = true;
  if (run_again(run, "only its later runs fail") > 0 && result.verdict() == Verdict::fail &&
      passes(request_for(problem_))) {
    result.objections.back().message =
        "it fails only after a call with other values in the same memory, so it keeps stale state, "
        "such as a cache by pointer";
  }
}

void Checker::run_end_of_batch_alone() {
  const std::optional<Sizes> sizes = sizes_alone(*problem_.op, problem_.sizes, kernel_.info);
  const std::optional<Problem> end =
      sizes ? cropped(problem_, *sizes, /*keeps_last=*/true) : std::nullopt;
  // The last sequence may be empty, or of a length that the kernel does not take.
  if (!end || shares_outputs(problem_) ||
      fit(*end->op, end->sizes, kernel_.info.limits) != end->sizes) {
    return;
  }
  const Problem& part = *end;
  const Reply reply = launch(request_for(part));
  const std::string alone =
      "the end of the batch, run alone at " + describe_sizes(*part.op, part.sizes);
  if (reply.outputs.empty()) {
    result.objections.push_back(objection_to(reply, alone + ": "));
    return;
  }
  const Tensors own = outputs_of(reply);
  Index count = 0;
  bool has_sum = false;
  for (const Op* each : problem_.op->outputs()) {
    // The gradient of what the batch shares is a sum over it.
    const auto is_summed = [&](const std::string& dimension) {
      return part.sizes.at(dimension) != problem_.sizes.at(dimension) &&
             std::ranges::count(each->output_dimensions, dimension) == 0;
    };
    const Tensor& out = own.at(each->output);
    if (std::ranges::any_of(problem_.op->inputs.front().dimensions, is_summed)) {
      has_sum = true;
    } else {
      count += difference(cropped(outputs.at(each->output), out.shape(), true), out).elements;
    }
  }
  record(Property::batch_invariant,
         count == 0 ? "" : alone + ", differs in " + counted(count, "element"));
  if ((count > 0 || has_sum) && judge(*reference_.on(part), own).verdict() == Verdict::fail) {
    result.objections.push_back({Verdict::fail, alone + ", fails"});
  }
}

void Checker::run_backward_twice() {
  const bool is_wanted = is_plain_ || options_.required.contains(Property::backward_twice);
  if (is_wanted && kernel_.info.uses_autograd && outputs.size() > 1) {
    RunKernel run = request_for(problem_);
    run.repeats_backward = true;
    record(Property::backward_twice,
           passes(run) ? "" : "a second backward pass over one graph is wrong");
  }
}

void Checker::run_on_non_finite_inputs() {
  if (!is_plain_ && !options_.required.contains(Property::propagates_nan)) {
    return;
  }
  std::vector<std::string> hidden;
  for (const Input& input : problem_.op->inputs) {
    if (input.holds != Holds::tested_dtype && input.name != grad_out) {
      continue;
    }
    for (const double value : {not_a_number, infinity}) {
      Problem changed = problem_;
      changed.spacings.clear();
      changed.inputs[input.name] = with_last_element(problem_.inputs.at(input.name), value);
      // A kernel that refuses such an input has not hidden it.
      const Reply reply = launch(request_for(changed));
      if (!reply.outputs.empty() && std::ranges::all_of(reply.outputs, is_finite) &&
          !reference_.on(changed)->is_finite()) {
        hidden.push_back((std::isnan(value) ? "a NaN in " : "an infinity in ") + input.name);
      }
    }
  }
  record(Property::propagates_nan,
         hidden.empty() ? "" : "no output shows " + join(hidden, {}, ", nor "));
  // Loss scaling overflows now and then by design, and the next step must be right again.
  if (launcher_.breakdown().empty()) {
    run_again(request_for(problem_),
              "it fails only after a call with a NaN or an infinity, so it keeps that in its "
              "state, such as a buffer that it clears by multiplying with zero");
  }
}

void Checker::hold_to_max_budget() {
  const double used = result.judgement ? result.judgement->budget.used() : 0;
  if (options_.max_budget && used > *options_.max_budget) {
    result.objections.push_back(
        {Verdict::fail, fmt::format("it uses {:.0f}% of the budget, more than --max-budget allows",
                                    std::ceil(100 * used))});
  }
}

}  // namespace ulpgate

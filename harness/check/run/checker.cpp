#include "harness/check/run/checker.h"

#include <fmt/format.h>

#include <algorithm>

#include "harness/base/text.h"
#include "harness/check/plan/spacing.h"

namespace ulpgate {
namespace {

/// nvcc is shown a source through a link to its folder, such as /tmp/x/kernel0.folder. This gives a
/// finding the paths that the user knows.
std::string with_own_paths(std::string finding, const Path& source) {
  constexpr std::string_view link_end = ".folder/";
  const std::string own = "at " + (source.parent_path() / "").string();
  for (std::size_t start = finding.find("at /"); start != std::string::npos;
       start = finding.find("at /", start + 1)) {
    const std::size_t end = finding.find(link_end, start);
    if (end < finding.find_first_of(":;", start) &&
        finding.rfind("/kernel", end) == finding.rfind('/', end)) {
      finding.replace(start, end + link_end.size() - start, own);
    }
  }
  return finding;
}

/// About a hundred times what a plain kernel needs, since a slow one must not be called hung. The
/// simulator gets ten times that, for as long as it is seen to work.
Seconds default_time_limit(const Problem& problem, const Target& target) {
  const Shape shape = matrix_shape_of(*problem.op, problem.sizes);
  double multiply_adds = 0;
  double rows = 1;
  for (std::size_t axis = 0; axis + 1 < shape.size(); ++axis) {
    rows *= static_cast<double>(shape[axis]);
  }
  for (const Input& input : problem.op->inputs) {
    const auto size = static_cast<double>(problem.inputs.at(input.name).size());
    const auto group_rows = static_cast<double>(shape[shape.size() - 2]);
    const double per_group = input.role == Role::per_group ? group_rows : 1;
    multiply_adds += size * (input.role == Role::shared ? rows : per_group);
  }
  multiply_adds *= problem.op->is_backward() ? 10 : 1;
  return Seconds(target.simulated ? 200 + multiply_adds / 5e5 : 20 + multiply_adds / 1e9);
}

Tensors outputs_of(const Reply& reply) {
  Tensors outputs;
  for (const auto& [name, tensor] : reply.outputs) {
    outputs[name] = tensor;
  }
  return outputs;
}

/// To a reply that has no output, from the run that `which` names.
Objection objection_to(const Reply& reply, const std::string& which) {
  return {reply.failure.empty() ? Verdict::inconclusive : Verdict::fail, which + reply.trouble()};
}

}  // namespace

Difference difference(const Tensors& a, const Tensors& b) {
  Difference total;
  for (const auto& [name, tensor] : a) {
    total = total + difference(tensor, b.at(name));
  }
  return total;
}

std::optional<Sizes> sizes_alone(const Op& op, const Sizes& sizes, const KernelInfo& kernel) {
  const Sizes alone = fit(op, one_of_batch(op, sizes), kernel.limits);
  return alone == sizes ? std::nullopt : std::optional(alone);
}

RunKernel Trial::request_for(const Problem& problem) const {
  RunKernel run{kernel_.info, problem.dtype, {}, {}, problem.attributes};
  for (const Attribute& attribute : problem.op->attributes) {
    if (attribute.is_convention()) {
      run.attributes.erase(attribute.name);
    }
  }
  for (const Input& input : problem.op->inputs) {
    run.inputs.push_back({input.name, problem.inputs.at(input.name)});
  }
  for (const Op* each : problem.op->outputs()) {
    run.outputs.push_back({each->output, format_of(each->output_holds, problem.dtype),
                           shape_of(each->output_dimensions, problem.sizes)});
  }
  for (const auto& [name, spacing] : problem.spacings) {
    if (takes(kernel_.info, spacing)) {
      run.strides[name] = strides_of(problem.inputs.at(name).shape(), spacing);
    }
  }
  return run;
}

Reply Trial::launch(const RunKernel& run, const Problem& problem) const {
  constexpr double max_timed_launches = 25;  // of a slow kernel
  const Seconds limit = request_.time_limit.value_or(default_time_limit(problem, device_.target()));
  Reply reply = device_.run(run, limit * (run.is_timed ? max_timed_launches : 1));
  reply.failure = with_own_paths(reply.failure, kernel_.given_as);
  return reply;
}

bool Trial::passes(const RunKernel& run, const Problem& problem, OutputJudges& judges) const {
  const Reply reply = launch(run, problem);
  return !reply.outputs.empty() && judges.judge(outputs_of(reply)).verdict() == Verdict::pass;
}

Trial::Outcome Trial::run(const Problem& problem, OutputJudges& judges) const {
  const Reply reply = launch(request_for(problem), problem);
  Outcome outcome{start_result(problem, rule_), {}, reply.has_hung};
  CaseResult& result = outcome.result;
  result.kernel = kernel_.info.name;
  result.device = device_.target().device();
  result.arch = device_.target().arch;
  result.source = kernel_.given_as;
  result.failure = reply.failure;
  if (!reply.doubt.empty()) {
    result.objections.push_back(objection_to(reply, ""));
  } else if (reply.failure.empty()) {
    outcome.outputs = outputs_of(reply);
    result.take(judges.judge(outcome.outputs, /*was_filled=*/true));
  }
  if (result.verdict() == Verdict::fail && !problem.spacings.empty() && !reply.has_hung) {
    blame_strides(problem, judges, result);
  } else if (result.verdict() == Verdict::pass) {
    repeat(problem, judges, outcome);
    run_after_other_call(problem, judges, outcome);
    run_alone(problem, outcome);
  }
  if (result.verdict() == Verdict::pass && request_.measures_cost) {
    measure(problem, result);
  }
  return outcome;
}

void Trial::blame_strides(const Problem& problem, OutputJudges& judges, CaseResult& result) const {
  RunKernel run = request_for(problem);
  const std::string names = join(run.strides, [](const auto& each) { return each.first; });
  run.strides.clear();
  if (names.empty() || !passes(run, problem, judges)) {
    return;
  }
  if (result.judgement) {
    result.judgement->causes.clear();
  }
  const auto& [name, spacing] = *problem.spacings.begin();
  if (spacing == Spacing::distant) {
    Shape& strides = run.strides[name] =
        strides_of(problem.inputs.at(name).shape(), Spacing::dense);
    strides.front() *= 2;
    if (passes(run, problem, judges)) {
      result.objections.push_back(
          {Verdict::fail,
           "it passes with a small stride, so an offset into " + name + " overflows 32 bits"});
      return;
    }
    if (!takes(kernel_.info, Spacing::padded)) {
      result.failure.clear();
      result.judgement.reset();
      result.objections.push_back({Verdict::inconclusive,
                                   "huge_index is tested with a huge first stride, and it ignores "
                                   "that of " +
                                       name + ". Use it, or give a large --shape."});
      return;
    }
  }
  result.objections.push_back(
      {Verdict::fail,
       "it passes on contiguous inputs, so it mishandles the strides of " + names +
           (is_broadcast(spacing) ? ", which are zero here, as after out.sum().backward()" : "")});
}

void Trial::measure(const Problem& problem, CaseResult& result) const {
  RunKernel run = request_for(problem);
  run.is_timed = true;
  const Reply reply = launch(run, problem);
  if (reply.outputs.empty()) {
    result.objections.push_back(objection_to(reply, "on a later run: "));
    return;
  }
  Cost& cost = result.cost.emplace();
  if (reply.seconds.empty()) {
    cost.counts = reply.counts;
  } else {
    cost.timing = timing_of(reply.seconds);
  }
  for (const auto& [name, tensor] : reply.outputs) {
    cost.bytes += static_cast<double>(tensor.bytes().size());
  }
  for (const auto& [name, tensor] : problem.inputs) {
    cost.bytes += static_cast<double>(tensor.bytes().size());
  }
  cost.flops =
      problem.op->flops == nullptr ? 0 : problem.op->flops(problem.sizes, problem.attributes);
}

void Trial::record(Property property, const std::string& breach, CaseResult& result) const {
  result.properties[property] = breach.empty();
  if (!breach.empty() && request_.required.contains(property)) {
    result.objections.push_back(
        {Verdict::fail, is_adjective(property)
                            ? fmt::format("it is not {}: {}", name_of(property), breach)
                            : breach});
  }
}

void Trial::repeat(const Problem& problem, OutputJudges& judges, Outcome& outcome) const {
  RunKernel run = request_for(problem);
  run.turns_warps = true;
  const Reply reply = launch(run, problem);
  CaseResult& result = outcome.result;
  outcome.has_hung = reply.has_hung;
  if (reply.outputs.empty()) {
    result.objections.push_back(objection_to(reply, "on a second run: "));
    return;
  }
  const Tensors second = outputs_of(reply);
  const Index count = difference(outcome.outputs, second).elements;
  record(Property::deterministic,
         count == 0 ? "" : "two runs differ in " + counted(count, "element"), result);
  if (count == 0) {
    return;
  }
  if (const Judgements judged = judges.judge(second, /*was_filled=*/true);
      judged.verdict() == Verdict::fail) {
    result.take(judged);
    outcome.outputs = second;
    result.objections.push_back({Verdict::fail, "only its second run fails, as with a race"});
  }
}

void Trial::run_after_other_call(const Problem& problem, OutputJudges& judges, Outcome& outcome) const {
  RunKernel run = request_for(problem);
  CaseResult& result = outcome.result;
  // The built-in kernels keep nothing between calls, and the gaps between strides hold no values.
  if (result.verdict() != Verdict::pass || !run.strides.empty() || kernel_.is_built_in()) {
    return;
  }
  run.follows_other_call = true;
  const Reply reply = launch(run, problem);
  outcome.has_hung = reply.has_hung;
  if (reply.outputs.empty()) {
    result.objections.push_back(objection_to(reply, "on a later run: "));
    return;
  }
  const Tensors later = outputs_of(reply);
  if (difference(outcome.outputs, later).elements == 0) {
    return;
  }
  if (const Judgements judged = judges.judge(later, /*was_filled=*/true);
      judged.verdict() == Verdict::fail) {
    result.take(judged);
    outcome.outputs = later;
    if (result.judgement) {
      result.judgement->causes.clear();  // no rounding explains it
    }
    result.objections.push_back(
        {Verdict::fail, passes(request_for(problem), problem, judges)
                            ? "it fails only after a call with other values in the same memory, so "
                              "it keeps stale state, such as a cache by pointer"
                            : "only its later runs fail"});
  }
}

void Trial::try_backward_twice(const Problem& problem, bool is_plain, OutputJudges& judges,
                               Outcome& outcome) const {
  const bool is_wanted = is_plain || request_.required.contains(Property::backward_twice);
  if (!is_wanted || !problem.op->is_backward() || outcome.result.verdict() != Verdict::pass) {
    return;
  }
  RunKernel run = request_for(problem);
  run.repeats_backward = true;
  record(Property::backward_twice,
         passes(run, problem, judges) ? "" : "a second backward pass over one graph is wrong",
         outcome.result);
}

void Trial::run_alone(const Problem& problem, Outcome& outcome) const {
  CaseResult& result = outcome.result;
  const std::optional<Sizes> sizes = sizes_alone(*problem.op, problem.sizes, kernel_.info);
  if (!sizes || result.verdict() != Verdict::pass) {
    return;
  }
  const Problem part = cropped(problem, *sizes, /*keeps_last=*/true);
  const Reply reply = launch(request_for(part), part);
  const std::string alone =
      "the end of the batch, run alone at " + describe_sizes(*part.op, *sizes);
  outcome.has_hung = reply.has_hung;
  if (reply.outputs.empty()) {
    result.objections.push_back(objection_to(reply, alone + ": "));
    return;
  }
  const Tensors outputs = outputs_of(reply);
  Index count = 0;
  bool has_sum = false;
  for (const Op* each : problem.op->outputs()) {
    // The gradient of what the batch shares is a sum over it.
    const auto is_summed = [&](const std::string& dimension) {
      return sizes->at(dimension) != problem.sizes.at(dimension) &&
             std::ranges::count(each->output_dimensions, dimension) == 0;
    };
    const Tensor& out = outputs.at(each->output);
    if (std::ranges::any_of(problem.op->output_dimensions, is_summed)) {
      has_sum = true;
    } else {
      count +=
          difference(cropped(outcome.outputs.at(each->output), out.shape(), true), out).elements;
    }
  }
  record(Property::batch_invariant,
         count == 0 ? "" : alone + ", differs in " + counted(count, "element"), result);
  if ((count > 0 || has_sum) && OutputJudges(part, rule_).judge(outputs).verdict() == Verdict::fail) {
    result.objections.push_back({Verdict::fail, alone + ", fails"});
  }
}

}  // namespace ulpgate

#include "harness/check/run/checker.h"

#include <fmt/format.h>

#include <algorithm>

#include "harness/check/plan/spacing.h"
#include "harness/check/plan/suite.h"
#include "harness/verdict/problem/crop.h"
#include "harness/verdict/problem/matrices.h"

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
  const Input& first = problem.op->inputs.front();
  const auto rows = static_cast<double>(problem.inputs.at(first.name).rows());
  const auto group_rows = static_cast<double>(matrices_of(problem, first).longest());
  double multiply_adds = 0;
  for (const Input& input : problem.op->inputs) {
    const auto size = static_cast<double>(problem.inputs.at(input.name).size());
    const double per_group = input.role == Role::per_group && &input != &first ? group_rows : 1;
    multiply_adds += size * (input.role == Role::shared ? rows : per_group);
  }
  multiply_adds *= problem.op->is_backward() ? 10 : 1;
  return Seconds(target.simulated ? 200 + multiply_adds / 5e5 : 20 + multiply_adds / 1e9);
}

}  // namespace

Tensors outputs_of(const Reply& reply) {
  Tensors outputs;
  for (const auto& [name, tensor] : reply.outputs) {
    outputs[name] = tensor;
  }
  return outputs;
}

Objection objection_to(const Reply& reply, const std::string& which) {
  return {reply.failure.empty() ? Verdict::inconclusive : Verdict::fail, which + reply.trouble()};
}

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

Checker::Checker(const CheckOptions& options, const Kernel& kernel, Launcher& launcher,
                 const Rule& rule, const Problem& problem, Reference& reference)
    : result(start_result(problem, rule)),
      options_(options),
      kernel_(kernel),
      launcher_(launcher),
      rule_(rule),
      problem_(problem),
      reference_(reference) {
  result.kernel = kernel.info.name;
  result.device = launcher.target().device();
  result.arch = launcher.target().arch;
  result.source = kernel.given_as;
}

std::string Checker::check(const std::string& name, bool is_plain,
                           std::function<FailureHistory&()> history) {
  result.name = name;
  history_ = std::move(history);
  judge_and_guard(is_plain);
  if (result.verdict() != Verdict::fail) {
    return "";
  }
  const bool is_new = !history_ || history_().add(result);
  return options_.failures ? save(/*shrinks=*/is_new) : "";
}

Judgements Checker::judge(Reference& reference, const Tensors& given) const {
  return reference.judge(given, [this](const std::string& output) {
    return history_ ? history_().causes_in(output) : std::vector<Cause>();
  });
}

void Checker::judge_and_guard(bool is_plain) {
  is_plain_ = is_plain;
  const Reply reply = launch(request_for(problem_));
  result.failure = reply.failure;
  if (!reply.doubt.empty()) {
    result.objections.push_back(objection_to(reply, ""));
  } else if (reply.failure.empty()) {
    outputs = outputs_of(reply);
    result.take(judge(reference_, outputs));
  }
  if (result.verdict() == Verdict::fail && !problem_.spacings.empty() && !has_hung_) {
    blame_strides();
  }
  for (const auto guard : {&Checker::run_twice, &Checker::run_after_other_values,
                           &Checker::run_end_of_batch_alone, &Checker::run_backward_twice,
                           &Checker::run_on_non_finite_inputs, &Checker::hold_to_max_budget}) {
    if (result.verdict() == Verdict::pass) {
      (this->*guard)();
    }
  }
}

RunKernel Checker::request_for(const Problem& problem) const {
  RunKernel run{kernel_.info, problem.dtype, {}, {}, problem.attributes};
  for (const Attribute& attribute : problem.op->attributes) {
    if (attribute.is_convention()) {
      run.conventions.insert(run.attributes.extract(attribute.name));
    }
  }
  for (const Input& input : problem.op->inputs) {
    run.inputs.push_back({input.name, problem.inputs.at(input.name)});
  }
  for (const Op* each : problem.op->outputs()) {
    run.outputs.push_back(
        {each->output, format_of(each->output_holds, problem.dtype),
         shape_of(each->output_dimensions, problem.sizes),
         format_of(each->output_may_hold.value_or(each->output_holds), problem.dtype)});
  }
  for (const auto& [name, spacing] : problem.spacings) {
    if (const Tensor& tensor = problem.inputs.at(name); takes(kernel_.info, spacing) &&
                                                        !tensor.shape().empty() &&
                                                        tensor.format() != Format::e2m1) {
      run.strides[name] = strides_of(tensor.shape(), spacing);
    }
  }
  return run;
}

Reply Checker::launch(const RunKernel& run) {
  constexpr double max_timed_launches = 25;  // of a slow kernel
  // A recorded function has no sizes to go by, and runs in this process, where no limit applies.
  const Seconds usual =
      problem_.sizes.empty() ? Seconds() : default_time_limit(problem_, launcher_.target());
  Reply reply = launcher_.run(
      run, options_.time_limit.value_or(usual) * (run.is_timed ? max_timed_launches : 1));
  reply.failure = with_own_paths(reply.failure, kernel_.given_as);
  has_hung_ = has_hung_ || reply.has_hung;
  return reply;
}

bool Checker::passes(const RunKernel& run) {
  const Reply reply = launch(run);
  return !reply.outputs.empty() && judge(reference_, outputs_of(reply)).verdict() == Verdict::pass;
}

Index Checker::run_again(const RunKernel& run, const std::string& why) {
  const Reply reply = launch(run);
  if (reply.outputs.empty()) {
    result.objections.push_back(
        objection_to(reply, run.turns_warps ? "on a second run: " : "on a later run: "));
    return 0;
  }
  const Tensors later = outputs_of(reply);
  const Index count = difference(outputs, later).elements;
  if (count == 0) {
    return 0;
  }
  if (Judgements judged = judge(reference_, later); judged.verdict() == Verdict::fail) {
    judged.judgements.at(judged.output).causes.clear();  // no rounding explains it
    result.take(judged);
    result.objections.push_back({Verdict::fail, why});
    outputs = later;
  }
  return count;
}

void Checker::record(Property property, const std::string& breach) {
  result.properties[property] = breach.empty();
  if (!breach.empty() && options_.required.contains(property)) {
    result.objections.push_back(
        {Verdict::fail, is_adjective(property)
                            ? fmt::format("it is not {}: {}", name_of(property), breach)
                            : breach});
  }
}

}  // namespace ulpgate

#include "harness/check/callable.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "harness/base/error.h"
#include "harness/base/text.h"
#include "harness/check/files/problem_file.h"
#include "harness/check/plan/jobs.h"
#include "harness/check/plan/untested.h"

namespace ulpgate {
namespace {

void require_declarations(const KernelInfo& kernel, const Op& op) {
  if (const std::vector<std::string> unknown = untested_features(kernel); !unknown.empty()) {
    throw Error(fmt::format("this version cannot test the feature '{}'. For {}, it tests {}.",
                            unknown.front(), op.name, join(features_of(op))));
  }
  SuiteChoice limited;
  limited.names_ops = true;
  for (const SizeLimit& limit : kernel.limits) {
    limited.shape[limit.dimension] = 1;
    if (limit.min_size < 1 || limit.multiple_of < 1 ||
        limit.max_size / limit.multiple_of * limit.multiple_of < limit.min_size) {
      throw Error(fmt::format("no size of {} is from {} to {} and a multiple of {}",
                              limit.dimension, limit.min_size, limit.max_size, limit.multiple_of));
    }
  }
  ops_for(limited, {&op});  // for its errors
}

/// They point into `kernels`.
std::vector<Job> plan_one_way(const CallableCheck& check, const std::vector<Kernel>& kernels,
                              std::vector<std::string>& notes) {
  const Op& op = op_named(check.kernel.op);
  require_declarations(check.kernel, op);
  require_points(check.request.rule, {&op});
  if (check.shapes.empty()) {
    return suite_jobs(check.request, {&op}, kernels, notes);
  }
  std::vector<Job> jobs;
  PlanRequest request = check.request;
  if (request.suite.cases.empty()) {
    request.suite.cases = {"all"};
  }
  for (const Sizes& shape : check.shapes) {
    request.suite.shape = shape;
    std::ranges::move(suite_jobs(request, {&op}, kernels, notes), std::back_inserter(jobs));
  }
  return jobs;
}

/// By dtype. Going backward, it keeps the forward cases that no backward one stands for.
std::vector<Job> plan(CallableCheck check, const std::vector<Kernel>& kernels,
                      std::vector<std::string>& notes) {
  std::vector<Job> jobs = plan_one_way(check, kernels, notes);
  if (std::exchange(check.request.suite.backward, false) && check.request.suite.cases.empty()) {
    std::vector<std::string> repeated;
    std::vector<Job> forward = plan_one_way(check, kernels, repeated);
    std::erase_if(forward, [&](const Job& job) {
      return std::ranges::any_of(jobs, [&](const Job& other) {
        return other.name == job.name + ".backward" && other.sizes == job.sizes;
      });
    });
    jobs.insert(jobs.begin(), forward.begin(), forward.end());
  }
  std::ranges::stable_sort(jobs, std::less(), &Job::dtype);
  return jobs;
}

}  // namespace

std::vector<std::string> planned_cases(const CallableCheck& check) {
  const std::vector<Kernel> kernels = {{check.kernel, ""}};
  std::vector<std::string> notes;
  std::vector<std::string> names;
  std::ranges::transform(plan(check, kernels, notes), std::back_inserter(names), &Job::name);
  return names;
}

Results check_callable(const CallableCheck& check, Launcher& launcher) {
  const std::vector<Kernel> kernels = {{check.kernel, ""}};
  Results results;
  results.is_from_python = true;
  results.rule = check.request.rule;
  const std::vector<Job> jobs = plan(check, kernels, results.report.notes);
  run_plan(jobs, {&launcher}, check.checks, {.is_serial = true}, results);
  // One named case of several need not have a batch.
  if (check.request.suite.cases.empty()) {
    results.report.untested = find_untested(kernels.front(), jobs);
    require_batches(jobs, check.checks, results);
  }
  for (CaseResult& result :
       check.shapes.size() > 1 ? std::span(results.cases) : std::span<CaseResult>()) {
    const auto size = [&](const std::string& name) {
      return std::to_string(result.sizes.at(name));
    };
    result.name += "-" + join(dimensions_of(*result.op), size, "x");
  }
  return results;
}

Results judge_tensors(const CallableCheck& check, const TensorFile& tensors, const Target& target,
                      ReferenceDevice* device) {
  const Op& op = op_named(check.kernel.op);
  const PlanRequest& request = check.request;
  require_attributes(request.suite.settings, {&op});
  require_points(request.rule, {&op});
  Problem problem = read_problem(tensors, op, request.suite.settings);
  const Tensors out = read_outputs(tensors, problem);

  Results results;
  results.is_from_python = true;
  results.rule = request.rule;
  results.report.devices = {{std::string(target.device()), target.arch, target.gpu_name}};
  results.at_given_shape = true;
  results.report.note(unjudged_parts(problem, out));
  CaseResult& result = results.cases.emplace_back(start_result(problem, request.rule));
  result.kernel = check.kernel.name;
  result.device = target.device();
  result.arch = target.arch;
  result.name = "given";
  FormulaReference reference(problem, request.rule, check.checks.budget_cache, device);
  result.take(reference.judges.judge(out));
  if (result.verdict() == Verdict::fail && check.checks.failures) {
    result.saved.sizes = problem.sizes;
    results.report.note(save_failure(*check.checks.failures, reference,
                                     reference.judges.on_host(out), {"judge"}, request.rule,
                                     result));
  }
  return results;
}

}  // namespace ulpgate

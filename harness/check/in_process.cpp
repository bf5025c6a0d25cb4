#include "harness/check/in_process.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "harness/base/error.h"
#include "harness/base/text.h"
#include "harness/check/run/failure_file.h"
#include "harness/check/plan/jobs.h"
#include "harness/check/files/problem_file.h"
#include "harness/check/run/checker.h"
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
    if (limit.least < 1 || limit.multiple_of < 1 ||
        limit.most / limit.multiple_of * limit.multiple_of < limit.least) {
      throw Error(fmt::format("no size of {} is from {} to {} and a multiple of {}",
                              limit.dimension, limit.least, limit.most, limit.multiple_of));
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
  CheckRequest request = check.request;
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

void add_note(const std::string& note, Results& results) {
  if (!note.empty() && std::ranges::count(results.notes, note) == 0) {
    results.notes.push_back(note);
  }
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
  results.targets = {launcher.target()};
  const std::vector<Job> jobs = plan(check, kernels, results.notes);
  if (check.request.suite.cases.empty()) {
    results.untested = find_untested(kernels.front(), jobs);
  }
  const bool has_batch = std::ranges::any_of(jobs, [&](const Job& job) {
    return sizes_alone(*job.op, job.sizes, check.kernel).has_value();
  });
  for (const Job& job : jobs) {
    if (const std::string why = launcher.breakdown(); !why.empty()) {
      const CaseResult& last = results.cases.back();
      results.not_run.push_back(
          {fmt::format("{} after {} in {}",
                       counted(std::ssize(jobs) - std::ssize(results.cases), "case"), last.name,
                       name_of(last.dtype)),
           why});
      break;
    }
    const Problem problem = job.make();
    OutputJudges judges(problem, job.rule, check.budget_cache);
    const Trial trial(check.request, kernels.front(), launcher, job.rule);
    Trial::Outcome outcome = trial.run(problem, judges);
    trial.try_non_finite_inputs(problem, job.is_plain(), outcome);
    trial.try_backward_twice(problem, job.is_plain(), judges, outcome);
    CaseResult& result = outcome.result;
    result.name = job.name;
    if (check.shapes.size() > 1) {
      result.name +=
          "-" + join(
                    dimensions_of(*job.op),
                    [&](const auto& name) { return std::to_string(job.sizes.at(name)); }, "x");
    }
    if (result.verdict() == Verdict::fail) {
      add_note(trial.save(problem, outcome), results);
    }
    // One named case of several need not have a batch.
    if (check.request.required.contains(Property::batch_invariant) && !has_batch &&
        check.request.suite.cases.empty()) {
      result.objections.push_back({Verdict::inconclusive, no_batch});
    }
    results.cases.push_back(std::move(result));
  }
  return results;
}

Results judge_tensors(const CallableCheck& check, const TensorFile& tensors, const Target& target) {
  const Op& op = op_named(check.kernel.op);
  const CheckRequest& request = check.request;
  require_attributes(request.suite.settings, {&op});
  require_points(request.rule, {&op});
  Problem problem = read_problem(tensors, op, request.suite.settings);
  const Tensors out = read_outputs(tensors, problem);

  Results results;
  results.is_from_python = true;
  results.rule = request.rule;
  results.targets = {target};
  results.at_given_shape = true;
  CaseResult& result = results.cases.emplace_back(start_result(problem, request.rule));
  result.kernel = check.kernel.name;
  result.device = target.device();
  result.arch = target.arch;
  result.name = "given";
  result.take(OutputJudges(problem, request.rule, check.budget_cache).judge(out));
  if (result.verdict() == Verdict::fail) {
    add_note(save_failure(request.failures, problem, out, {"judge"}, request.rule, result),
             results);
  }
  return results;
}

}  // namespace ulpgate

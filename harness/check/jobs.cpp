#include "harness/check/jobs.h"

#include <fmt/core.h>

#include "harness/base/error.h"
#include "harness/base/text.h"
#include "harness/check/spacing.h"
#include "harness/verdict/judge.h"

namespace ulpgate {
namespace {

std::vector<Format> suite_dtypes_for(const CheckRequest& request, const KernelInfo& kernel) {
  std::vector<Format> dtypes = request.dtypes;
  for (const Format dtype : suite_dtypes) {
    if (request.dtypes.empty() && kernel.takes(dtype) &&
        (request.rule.recipe.empty() || dtype != Format::fp32)) {
      dtypes.push_back(dtype);
    }
  }
  if (dtypes.empty()) {
    throw Error(fmt::format("{} takes none of {}fp16 and bf16, so there is nothing to check",
                            kernel.name, request.rule.recipe.empty() ? "fp32, " : ""));
  }
  return dtypes;
}

/// Returns how many cases had to be resized for the kernel.
Index add_suite_jobs(const CheckRequest& request, const Op& op, const Kernel& kernel, Format dtype,
                     std::vector<Job>& jobs) {
  const Rule rule = rule_for(request, kernel, op);
  require_dtype(kernel.info, dtype);
  require_recipe(rule, op, dtype);
  require_fit(request.suite.shape, kernel.info);
  Index resized = 0;
  const auto add = [&](Case each, const Spacings& spacings) {
    const Sizes sizes = fit(each.sizes, kernel.info.limits);
    require_memory(op, sizes);
    resized += sizes == std::exchange(each.sizes, sizes) ? 0 : 1;
    const auto make = [&op, each, dtype, spacings, seed = request.suite.seed] {
      Problem problem = generate_problem(op, each, dtype, seed);
      problem.spacings = spacings;
      return problem;
    };
    enlist(jobs, {each.name, &op, dtype, sizes, {}, make, {}, rule, spacings}, kernel);
  };
  for (const Case& each : choose_cases(request.suite, op, stress_cases_in(op, dtype))) {
    add(each, {});
  }
  for (const SpacedCase& spaced : spaced_cases(op, dtype)) {
    for (const Case& each : choose_cases(request.suite, op, {spaced.values})) {
      if (takes(kernel.info, spaced.spacing)) {
        add(each, spaced.spacings);
      } else if (std::ranges::count(request.suite.cases, each.name) > 0) {
        throw Error(fmt::format("the case {} is for kernels that declare \"{}\", and {} does not",
                                each.name, feature_for(spaced.spacing), kernel.info.name));
      }
    }
  }
  return resized;
}

}  // namespace

std::vector<const Kernel*> kernels_for(const Op& op, const std::vector<Kernel>& kernels) {
  std::vector<const Kernel*> found;
  for (const Kernel& kernel : kernels) {
    if (kernel.info.op == op.name) {
      found.push_back(&kernel);
    }
  }
  return found;
}

void require_dtype(const KernelInfo& kernel, Format dtype) {
  if (!kernel.takes(dtype)) {
    throw Error(fmt::format("{} does not take {}. It takes {}.", kernel.name, name_of(dtype),
                            join(kernel.dtypes, [](Format each) { return name_of(each); })));
  }
}

Rule rule_for(const CheckRequest& request, const Kernel& kernel, const Op& op) {
  Rule rule = request.rule;
  for (const Contract& contract : request.contracts) {
    if (contract.kernel == kernel.info.name) {
      require_points({{}, "", contract.allow, contract.forbid}, {&op});
      rule.allow.insert(contract.allow.begin(), contract.allow.end());
      rule.forbid.insert(contract.forbid.begin(), contract.forbid.end());
    }
  }
  return rule;
}

void enlist(std::vector<Job>& jobs, const Job& wanted, const Kernel& kernel) {
  const auto key = [](const Job& job) {
    return std::tie(job.op, job.dtype, job.name, job.sizes, job.rule.allow, job.rule.forbid);
  };
  const auto job = std::ranges::find(jobs, key(wanted), key);
  (job == jobs.end() ? jobs.emplace_back(wanted) : *job).kernels.push_back(&kernel);
}

std::vector<Job> suite_jobs(const CheckRequest& request, const std::vector<const Op*>& ops,
                            const std::vector<Kernel>& kernels, std::vector<std::string>& notes) {
  std::vector<Job> jobs;
  for (const Op* op : ops_for(request.suite, ops)) {
    for (const Kernel* kernel : kernels_for(*op, kernels)) {
      Index resized = 0;
      for (const Format dtype : suite_dtypes_for(request, kernel->info)) {
        resized = add_suite_jobs(request, *op, *kernel, dtype, jobs);
      }
      if (resized > 0) {
        notes.push_back(
            fmt::format("{}: {} resized to fit its limits, so other sizes are untested.",
                        kernel->info.name, counted(resized, "case")));
      }
    }
  }
  return jobs;
}

std::vector<std::string> untested_features(const KernelInfo& kernel) {
  std::vector<std::string> untested = kernel.features;
  for (const std::string_view known : tested_features) {
    std::erase(untested, known);
  }
  return untested;
}

}  // namespace ulpgate

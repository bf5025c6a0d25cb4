#include "harness/check/plan/plan.h"

#include <fmt/format.h>

#include <algorithm>

#include "harness/base/error.h"
#include "harness/base/text.h"
#include "harness/check/files/problem_file.h"
#include "harness/check/plan/jobs.h"
#include "harness/tensor/formats/read.h"
#include "harness/verdict/judge.h"

namespace ulpgate {
namespace {

/// The ops that were named, or else those that have a kernel and can be held to the rule.
std::vector<const Op*> choose_ops(const PlanRequest& request, const std::vector<Kernel>& kernels) {
  std::vector<const Op*> ops = request.ops.empty() ? every_op() : request.ops;
  for (const Op* op : request.ops) {
    if (kernels_for(*op, kernels).empty()) {
      const auto describe = [](const Kernel& each) {
        return each.info.name + " is for " + each.info.op;
      };
      throw Error(fmt::format("--op {} selects no kernel: {}.", op->name, join(kernels, describe)));
    }
  }
  std::erase_if(ops, [&](const Op* op) { return kernels_for(*op, kernels).empty(); });
  const auto keep_if_any = [&](const auto& is_wanted) {
    if (request.ops.empty() && request.kernels.empty() && std::ranges::any_of(ops, is_wanted)) {
      std::erase_if(ops, std::not_fn(is_wanted));
    }
  };
  if (!request.rule.recipe.empty()) {
    keep_if_any([&](const Op* op) { return find_recipe(*op, request.rule.recipe) != nullptr; });
    keep_if_any([&](const Op* op) { return request.rule.ulp || op->recipes_fix_bits; });
  }
  return ops;
}

/// The dtypes to run a file's tensors in: those asked for, or their own.
std::vector<Format> file_dtypes(const PlanRequest& request, const Path& path,
                                const Problem& problem) {
  for (const Input& input : problem.op->inputs) {
    const std::string& name = input.name;
    const Tensor& tensor = problem.inputs.at(name);
    if (request.dtypes.empty() && input.holds == Holds::tested_dtype &&
        tensor.format() != problem.dtype) {
      throw Error(
          fmt::format("{}: tensor '{}' is {} and '{}' is {}, but kernels take one dtype. "
                      "Choose it with --dtype, and all are rounded to it.",
                      path.string(), problem.op->inputs.front().name, name_of(problem.dtype), name,
                      name_of(tensor.format())));
    }
  }
  return request.dtypes.empty() ? std::vector{problem.dtype} : request.dtypes;
}

Problem rounded_to(Problem problem, Format dtype) {
  problem.dtype = dtype;
  for (const Input& input : problem.op->inputs) {
    if (Tensor& tensor = problem.inputs.at(input.name); input.holds <= Holds::fp32) {
      tensor = tensor.rounded_to(format_of(input.holds, dtype));
    }
  }
  return problem;
}

/// Those that declare all the form's features. There must be one.
std::vector<const Kernel*> kernels_with(const Op& form, const std::vector<Kernel>& kernels,
                                        const Path& file) {
  std::vector<const Kernel*> found = kernels_for(form, kernels);
  std::erase_if(found, [&](const Kernel* kernel) {
    return !undeclared(form.features, kernel->info).empty();
  });
  if (found.empty()) {
    throw Error(fmt::format("{}: it needs a kernel for {} that declares {}", file.string(),
                            form.name, join(form.features)));
  }
  return found;
}

std::vector<Job> file_jobs(const PlanRequest& request, const std::vector<const Op*>& ops,
                           const std::vector<Kernel>& kernels) {
  if (!request.suite.cases.empty() || !request.suite.shape.empty() ||
      !request.suite.layers.empty()) {
    throw Error(
        "--inputs gives the tensors, so it does not go with --case or --shape, nor with --model");
  }
  require_attributes(request.suite.settings, ops);
  std::vector<Job> jobs;
  std::map<std::string, int> uses;
  for (const Path& path : request.inputs) {
    const TensorFile file = read_tensor_file(
        path, request.dtypes.size() == 1 ? std::optional(request.dtypes[0]) : std::nullopt);
    const int use = ++uses[file_name_part(path.stem().string())];
    const std::string name = path.stem().string() + (use == 1 ? "" : fmt::format("-{}", use));
    for (const Op* op : ops_of_file(file, ops)) {
      const Problem problem = read_problem(file, *op, request.suite.settings);
      require_memory(*problem.op, problem.sizes);
      if (request.suite.backward && !problem.op->is_backward()) {
        throw Error(path.string() + ": --backward needs a tensor 'grad_out'");
      }
      for (const Format dtype : file_dtypes(request, path, problem)) {
        for (const Kernel* kernel : kernels_with(*problem.op, kernels, path)) {
          const Rule rule = rule_for(request, *kernel, *op);
          const auto make = [problem, dtype] { return rounded_to(problem, dtype); };
          require_recipe(rule, *op, dtype);
          const std::string identity =
              identity_of(*op, name, request.suite.seed, problem.sizes, problem.attributes);
          add_to_job(jobs,
                     {name, problem.op, dtype, problem.sizes, path, make, {}, rule, {}, identity},
                     *kernel);
          require_dtype(kernel->info, dtype);
          require_fit(problem.sizes, kernel->info);
        }
      }
    }
  }
  return jobs;
}

}  // namespace

std::vector<Job> plan_jobs(const PlanRequest& request, const std::vector<Kernel>& kernels,
                           std::vector<std::string>& notes) {
  const std::vector<const Op*> ops = choose_ops(request, kernels);
  require_points(request.rule, ops);
  std::vector<Job> jobs = request.inputs.empty() ? suite_jobs(request, ops, kernels, notes)
                                                 : file_jobs(request, ops, kernels);
  if (jobs.empty() && request.ops.empty()) {
    throw Error("no kernel declares the features of those cases, so there is nothing to check");
  }
  for (const Op* op : ops) {
    if (std::ranges::any_of(jobs, [&](const Job& job) { return job.op->name == op->name; })) {
      continue;
    }
    if (!request.ops.empty()) {
      throw Error(
          fmt::format("--op {} selects nothing: {}", op->name,
                      request.inputs.empty()
                          ? "it has none of the cases, dimensions or features that were named"
                          : "no file holds its inputs, " + join(op->inputs, &Input::name)));
    }
    if (!request.kernels.empty()) {
      notes.push_back("Nothing that was asked for applies to " + op->name + ", so it did not run.");
    }
  }
  return jobs;
}

}  // namespace ulpgate

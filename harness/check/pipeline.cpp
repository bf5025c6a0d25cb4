#include "harness/check/pipeline.h"

#include <fmt/format.h>

#include <algorithm>

#include "harness/base/error.h"
#include "harness/base/hash.h"
#include "harness/base/strings.h"
#include "harness/base/text.h"
#include "harness/check/kernels/sim_flags.h"
#include "harness/check/plan/jobs.h"
#include "harness/check/plan/model.h"
#include "harness/check/plan/untested.h"

namespace ulpgate {
namespace {

/// Of all that decides the results, so that only shards of one check are merged.
std::string hash_of_plan(const CheckRequest& request, const std::vector<Kernel>& kernels,
                         const std::vector<Job>& jobs, const std::vector<Target>& targets) {
  const auto property = [](Property each) { return name_of(each); };
  std::string plan =
      fmt::format("{} {} {}", join(request.checks.required, property),
                  request.checks.max_budget.value_or(1), join(flags_for(request.devices.sim)));
  for (const Target& target : targets) {
    plan += fmt::format(";{} {}", target.device(), target.arch);
    for (const Kernel& kernel : request.shard.count > 1 ? kernels : std::vector<Kernel>()) {
      plan += " " + hash_of_code(kernel, target.arch);
    }
  }
  for (const Path& file : request.shard.count > 1 ? request.plan.inputs : std::vector<Path>()) {
    plan += hash_of(view_of(map_file(file)));
  }
  for (const Job& job : jobs) {
    plan += fmt::format(";{} {} {} {}", name_of(job.dtype), job.identity,
                        join(rule_flags(job.rule, *job.op)),
                        join(job.kernels, [](const Kernel* each) { return each->info.name; }));
  }
  return hash_of(plan);
}

/// What the whole plan leaves out of a kernel, whichever shard this is.
void note_gaps(const PlanRequest& request, const Kernel& kernel, const std::vector<Job>& jobs,
               Report& report) {
  const SuiteChoice& suite = request.suite;
  if (suite.selection == Selection::stress && suite.cases.empty() && suite.shape.empty() &&
      suite.layers.empty() && request.inputs.empty()) {
    std::ranges::move(find_untested(kernel, jobs), std::back_inserter(report.untested));
  }
  const std::string& name = kernel.info.name;
  if (std::ranges::any_of(
          jobs, [&](const Job& job) { return std::ranges::count(job.kernels, &kernel) > 0; })) {
    for (const std::string& feature : untested_features(kernel.info)) {
      report.leave_unchecked(
          {fmt::format("the feature '{}' of {}", feature, name),
           "this version tests only " + join(features_of(op_named(kernel.info.op)))});
    }
  } else if (!request.kernels.empty()) {
    report.coverage.excused.push_back({name, "the options select none of its cases"});
    report.note("The options select no case of " + name + ".");
  }
}

}  // namespace

Pipeline::Pipeline(CheckRequest given) : request(std::move(given)) {
  results.rule = request.plan.rule;
  results.at_given_shape = !request.plan.suite.shape.empty() || !request.plan.suite.layers.empty();
  targets = choose_targets(request.devices, results.report.notes);
  for (const Target& target : targets) {
    devices.emplace_back(target);
  }
}

void Pipeline::load_kernels(bool with_lines) {
  const PlanRequest& wanted = request.plan;
  kernels =
      wanted.kernels.empty()
          ? built_in_kernels(wanted.ops, /*are_faulty=*/false, devices, scratch.path())
          : find_kernels(wanted.kernels, request.nvcc_flags, with_lines, devices, scratch.path());
  if (kernels.empty()) {
    throw Error(wanted.ops.empty()
                    ? "the built-in kernels are missing from " + installation_root().string()
                    : "no built-in kernel is for that op. Give yours with --kernel.");
  }
  if (!request.nvcc_flags.empty() && std::ranges::none_of(kernels, &Kernel::is_source)) {
    results.report.note("--nvcc-flag had no effect: no kernel is a .cu file.");
  }
}

void Pipeline::plan() {
  PlanRequest planned = request.plan;
  fit_layers(planned.suite.layers,
             planned.may_cut_tokens && std::ranges::any_of(targets, &Target::simulated),
             results.report.notes);
  jobs = plan_jobs(planned, kernels, results.report.notes);
}

Results Pipeline::run(const RunOptions& options) {
  std::map<std::pair<std::string, std::string>, std::string> built_for;  // by kernel and arch
  for (const Kernel& kernel : kernels) {
    note_gaps(request.plan, kernel, jobs, results.report);
    for (const Target& target : targets) {
      built_for[{kernel.info.name, target.arch}] = build_target(kernel, target.arch);
    }
  }
  results.report.shard = request.shard;
  results.report.shard.plan = hash_of_plan(request, kernels, jobs, targets);
  std::vector<Launcher*> launchers;
  std::ranges::transform(devices, std::back_inserter(launchers),
                         [](Device& each) { return &each; });
  run_plan(jobs, launchers, request.checks, options, results);
  require_batches(jobs, request.checks, results);
  for (CaseResult& result : results.cases) {
    result.target = built_for.at({result.kernel, result.arch});
  }
  return std::move(results);
}

Results run_check(const CheckRequest& request, const RunOptions& options) {
  Pipeline pipeline(request);
  pipeline.load_kernels();
  pipeline.plan();
  return pipeline.run(options);
}

}  // namespace ulpgate

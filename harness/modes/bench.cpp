#include "harness/modes/bench.h"

#include <fmt/format.h>

#include <algorithm>

#include "harness/base/text.h"
#include "harness/device/timing.h"

namespace ulpgate {
namespace {

std::vector<CaseResult> failures_in_suite(CheckRequest request, const Progress& progress) {
  PlanRequest& plan = request.plan;
  // A shape or a case may select some ops alone.
  std::set<const Op*> ops;
  bool is_backward = false;
  for (const SuiteChoice& choice : by_printed_name(plan.suite)) {
    is_backward = is_backward || choice.backward;
    if (plan.ops.empty() && plan.kernels.empty()) {
      std::ranges::copy(ops_for(choice, every_op()), std::inserter(ops, ops.end()));
    }
  }
  plan.ops.insert(plan.ops.end(), ops.begin(), ops.end());
  plan.suite = {};
  plan.suite.backward = is_backward;
  plan.inputs.clear();
  request.shard = {};
  std::vector<CaseResult> cases = run_check(request, {progress}).cases;
  std::erase_if(cases, [](const CaseResult& each) { return each.verdict() == Verdict::pass; });
  return cases;
}

BenchmarkRecord record_of(const CaseResult& result, const Problem& problem, const Reply& reply) {
  const auto size = [&](const std::string& name) {
    return fmt::format("{}={}", name, result.sizes.at(name));
  };
  BenchmarkRecord record{
      result.subject(),
      fmt::format("{} {} {} {} {} {}", result.kernel, name_of(result.dtype), result.device,
                  result.arch, result.name, join(dimensions_of(*result.op), size, ",")),
      result.name,
      {result.sizes.begin(), result.sizes.end()},
      result.source};
  if (const ptx::Counts& counts = reply.counts; reply.seconds.empty()) {
    record.counts = {{"instructions", counts.instructions},
                     {"loads", counts.loads},
                     {"stores", counts.stores},
                     {"bytes_loaded", counts.bytes_loaded},
                     {"bytes_stored", counts.bytes_stored}};
    return record;
  }
  const Timing timing = timing_of(reply.seconds);
  record.seconds = timing.seconds;
  record.error = timing.error;
  record.samples = static_cast<std::int64_t>(timing.samples);
  for (const Tensors& tensors : {problem.inputs, outputs_of(reply)}) {
    for (const auto& [name, tensor] : tensors) {
      record.bytes_per_second += static_cast<double>(tensor.bytes().size()) / timing.seconds;
    }
  }
  if (problem.op->flops != nullptr) {
    record.flops_per_second = problem.op->flops(problem.sizes, problem.attributes) / timing.seconds;
  }
  return record;
}

}  // namespace

Results run_bench(CheckRequest request, bool is_quick, const Progress& progress) {
  std::vector<CaseResult> failures =
      is_quick ? std::vector<CaseResult>() : failures_in_suite(request, progress);
  Pipeline pipeline(std::move(request));
  pipeline.request.plan.suite.selection = std::ranges::any_of(pipeline.targets, &Target::simulated)
                                              ? Selection::typical
                                              : Selection::production;
  pipeline.load_kernels();
  pipeline.plan();
  const auto has_failed = [&](const Task& task) {
    return std::ranges::any_of(failures, [&](const CaseResult& each) {
      return each.kernel == task.kernel.info.name && each.dtype == task.job.dtype &&
             each.arch == task.target.arch;
    });
  };
  std::vector<BenchmarkRecord>& records = pipeline.results.report.benchmarks;
  const auto measure = [&](const Task&, const Problem& problem, Checker& checker) {
    if (checker.result.verdict() != Verdict::pass) {
      return;
    }
    RunKernel run = checker.request_for(problem);
    run.is_timed = true;
    if (const Reply reply = checker.launch(run); reply.outputs.empty()) {
      checker.result.objections.push_back(objection_to(reply, "on a later run: "));
    } else {
      records.push_back(record_of(checker.result, problem, reply));
    }
  };
  // A busy host queues its launches late, which would count as their time.
  Results results =
      pipeline.run({is_quick ? progress : Progress(), /*is_serial=*/true, has_failed, measure});
  results.report.command = "bench";
  if (!failures.empty()) {
    results.report.note("What did not pass the stress suite was not measured.");
  }
  std::ranges::move(failures, std::back_inserter(results.cases));
  return results;
}

}  // namespace ulpgate

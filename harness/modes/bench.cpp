#include <algorithm>

#include "harness/check/pipeline.h"

namespace ulpgate {

Results run_bench(CheckRequest request, bool is_quick, const Progress& progress) {
  std::vector<CaseResult> failures;
  if (!is_quick) {
    CheckRequest suite = request;
    suite.suite = {};
    suite.suite.backward = request.suite.backward;
    suite.may_cut_tokens = false;
    suite.inputs.clear();
    suite.shard = {};
    if (suite.ops.empty()) {
      // A shape or a case may select some ops alone.
      const std::vector<const Op*> ops = ops_for(request.suite, every_op());
      suite.ops = request.kernels.empty() ? ops : suite.ops;
    }
    for (CaseResult& result : run_check(suite, progress).cases) {
      if (result.verdict() != Verdict::pass) {
        request.barred.emplace(result.kernel, result.dtype, result.arch);
        failures.push_back(std::move(result));
      }
    }
  }
  std::vector<std::string> ignored;
  const bool is_simulated =
      std::ranges::any_of(choose_targets(request.devices, ignored), &Target::simulated);
  request.suite.selection = is_simulated ? Selection::typical : Selection::production;
  request.measures_cost = true;
  Results results = run_check(request, is_quick ? progress : Progress());
  results.command = "bench";
  if (!failures.empty()) {
    results.notes.emplace_back("What did not pass the stress suite was not measured.");
  }
  std::ranges::move(failures, std::back_inserter(results.cases));
  return results;
}

}  // namespace ulpgate

#include "harness/runs/compare/comparison.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "harness/base/error.h"
#include "harness/runs/compare/completeness.h"

namespace ulpgate::runs {
namespace {

Outcome outcome_of(const Comparison& comparison) {
  const LossOutcome loss = comparison.loss.outcome;
  const TimeOutcome time = comparison.time.outcome;
  if (comparison.candidate.crash) {
    return Outcome::crashed;
  }
  if (loss == LossOutcome::diverged) {
    return Outcome::diverged;
  }
  if (time == TimeOutcome::slower) {
    return Outcome::slower;
  }
  if (comparison.metric && comparison.metric->outcome == MetricOutcome::worse) {
    return Outcome::worse;
  }
  if (loss == LossOutcome::absent && time == TimeOutcome::absent && !comparison.metric &&
      comparison.candidate.failed_benchmarks.empty()) {
    const Run& baseline = comparison.baselines.front();
    throw Error(fmt::format("{} ({}) and {} ({}) have neither a loss nor a kind of time in common",
                            baseline.path.string(), baseline.format,
                            comparison.candidate.path.string(), comparison.candidate.format));
  }
  Coverage coverage{.unchecked = comparison.unchecked};
  if (loss != LossOutcome::absent) {
    coverage.add(loss == LossOutcome::same ? Verdict::pass : Verdict::inconclusive);
  }
  if (time != TimeOutcome::absent) {
    coverage.add(time == TimeOutcome::inconclusive ? Verdict::inconclusive : Verdict::pass);
  }
  if (comparison.metric) {
    coverage.add(comparison.metric->outcome == MetricOutcome::inconclusive ? Verdict::inconclusive
                                                                           : Verdict::pass);
  }
  return verdict_of(coverage) == Verdict::pass ? Outcome::same : Outcome::inconclusive;
}

void find_unchecked(Comparison& comparison) {
  Run& candidate = comparison.candidate;
  std::set<std::pair<std::string, std::string>> known;
  for (const Run& baseline : comparison.baselines) {
    candidate.crash = candidate.crash ? candidate.crash : crash_against(baseline, candidate);
    std::ranges::copy_if(
        omissions_between(baseline, candidate), std::back_inserter(comparison.unchecked),
        [&](const Omission& each) { return known.emplace(each.what, each.reason).second; });
  }
  if (!comparison.unchecked.empty() && comparison.loss.outcome == LossOutcome::same) {
    comparison.loss.outcome = LossOutcome::inconclusive;
    comparison.loss.cause = LossCause::incomplete;
  }
  if (comparison.time.outcome == TimeOutcome::absent &&
      std::ranges::all_of(comparison.baselines, &Run::has_time)) {
    comparison.unchecked.push_back({"the time", "the candidate has none of the baseline's kind"});
  }
}

}  // namespace

Comparison compare_runs(std::vector<Run> baselines, Run candidate, const CompareOptions& options) {
  if (const std::optional<Step> last = options.until_step) {
    cut_after(*last, candidate);
    std::ranges::for_each(baselines, [&](Run& run) { cut_after(*last, run); });
  }
  Comparison result{std::move(baselines), std::move(candidate), options};
  result.loss = judge_loss(result.baselines, result.candidate, options.tolerance);
  result.time = judge_time(result.baselines, result.candidate, options.min_slowdown);
  if (const std::optional<Goal>& goal = options.goal) {
    result.metric = judge_metric(*goal, result.baselines, result.candidate,
                                 options.min_change.value_or(goal->usual_min_change()));
  }
  result.changes = changes_between(result.baselines, result.candidate);
  find_unchecked(result);
  result.outcome = outcome_of(result);
  return result;
}

}  // namespace ulpgate::runs

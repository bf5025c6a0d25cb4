#include "harness/runs/comparison.h"

#include <fmt/format.h>

#include "harness/base/error.h"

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
  if (loss == LossOutcome::absent && time == TimeOutcome::absent) {
    const Run& baseline = comparison.baselines.front();
    throw Error(fmt::format("{} ({}) and {} ({}) have neither a loss nor a kind of time in common",
                            baseline.path.string(), baseline.format,
                            comparison.candidate.path.string(), comparison.candidate.format));
  }
  return loss == LossOutcome::inconclusive || time == TimeOutcome::inconclusive
             ? Outcome::inconclusive
             : Outcome::same;
}

}  // namespace

Comparison compare_runs(std::vector<Run> baselines, Run candidate, const CompareOptions& options) {
  Comparison result{std::move(baselines), std::move(candidate), options};
  result.loss = judge_loss(result.baselines, result.candidate, options.tolerance);
  result.time = judge_time(result.baselines, result.candidate, options.min_slowdown);
  result.changes = changes_between(result.baselines, result.candidate);
  result.outcome = outcome_of(result);
  return result;
}

}  // namespace ulpgate::runs

#include "harness/runs/compare/metric_verdict.h"

#include <algorithm>
#include <cmath>

#include "harness/runs/compare/aligned.h"
#include "harness/runs/statistics.h"

namespace ulpgate::runs {
namespace {

/// From one baseline alone, in the metric's own unit.
double noise_of_metric(const Goal& goal, const Run& baseline, const Run& candidate, double level) {
  constexpr std::size_t min_steps = 10;
  const Summary summary = goal.summary();
  const Aligned aligned = align({&baseline.metric}, candidate.metric);
  if (aligned.size() < min_steps) {
    return summary == Summary::peak ? 0 : usual_luck * std::abs(level);
  }
  // A run keeps an offset about as large as the scatter of its steps, but a speed averages out.
  const Window late{aligned.size() / 2, aligned.size()};
  const double jitter = scatter(late.of(aligned.gap));
  if (summary != Summary::usual) {
    return 3 * jitter;
  }
  // The baseline's own stalls show how often they come by luck.
  const auto steps = static_cast<double>(late.size());
  return 3 * std::max(jitter / std::sqrt(std::min(steps, 16.0)),
                      deviation(late.of(aligned.baseline)) / std::sqrt(steps));
}

}  // namespace

MetricVerdict judge_metric(const Goal& goal, const std::vector<Run>& baselines,
                           const Run& candidate, double min_change) {
  Values figures;
  std::ranges::transform(baselines, std::back_inserter(figures),
                         [&](const Run& run) { return goal.figure_of(run.metric); });
  MetricVerdict verdict{MetricOutcome::inconclusive, mean(figures),
                        goal.figure_of(candidate.metric)};
  verdict.worsening = goal.worsening(verdict.baseline, verdict.candidate);
  if (!std::isfinite(verdict.worsening)) {
    const bool has_broken = std::isfinite(verdict.baseline) && !candidate.metric.empty();
    verdict.outcome = has_broken ? MetricOutcome::worse : MetricOutcome::inconclusive;
    return verdict;
  }
  const auto count = static_cast<double>(figures.size());
  const double noise = count < 2
                           ? noise_of_metric(goal, baselines.front(), candidate, verdict.baseline)
                           : std::min(student_t(count - 1, 0.01), 6.0) * deviation(figures) *
                                 std::sqrt(1 + 1 / count);
  verdict.noise = std::abs(goal.worsening(verdict.baseline, verdict.baseline + noise));
  if (std::abs(verdict.worsening) > std::max(min_change, verdict.noise)) {
    verdict.outcome = verdict.worsening > 0 ? MetricOutcome::worse : MetricOutcome::better;
  } else if (verdict.worsening <= std::max(min_change, std::min(verdict.noise / 2, usual_luck))) {
    verdict.outcome = MetricOutcome::same;
  }
  return verdict;
}

}  // namespace ulpgate::runs

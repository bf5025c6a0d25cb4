#pragma once

#include "harness/runs/run.h"

namespace ulpgate::runs {

enum class MetricOutcome : std::uint8_t { better, same, inconclusive, worse };

struct MetricVerdict {
  MetricOutcome outcome = MetricOutcome::inconclusive;
  double baseline = 0;  ///< the mean of their figures
  double candidate = 0;
  // Shares of the baseline's figure.
  double worsening = 0;
  double noise = 0;  ///< how much of it luck could explain
};

/// Of runs that were read for `goal`.
MetricVerdict judge_metric(const Goal& goal, const std::vector<Run>& baselines,
                           const Run& candidate, double min_change);

}  // namespace ulpgate::runs

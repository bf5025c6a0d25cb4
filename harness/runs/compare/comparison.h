// Whether a run crashed, diverged or slowed, against one baseline or several.
#pragma once

#include "harness/results/coverage.h"
#include "harness/runs/compare/loss_verdict.h"
#include "harness/runs/compare/metric_verdict.h"
#include "harness/runs/compare/time_verdict.h"
#include "harness/runs/read/remarks.h"

namespace ulpgate::runs {

/// The first that applies.
enum class Outcome : std::uint8_t { crashed, diverged, slower, worse, inconclusive, same };

struct CompareOptions {
  std::optional<double> tolerance{};  ///< relative; 0 is exact
  double min_slowdown = 0.02;
  std::optional<Step> until_step{};  ///< the user excuses the steps after it
  std::optional<Goal> goal{};  ///< what the runs were read for, in place of their loss and time
  std::optional<double> min_change{};  ///< of its figure, as a share
};

struct Comparison {
  std::vector<Run> baselines;
  Run candidate;
  CompareOptions options;
  Outcome outcome = Outcome::same;
  LossVerdict loss{};
  TimeVerdict time{};
  std::optional<MetricVerdict> metric{};
  std::vector<Change> changes{};
  std::vector<Omission> unchecked{};
};

/// Throws an Error if the runs have neither a loss nor a time to compare.
Comparison compare_runs(std::vector<Run> baselines, Run candidate,
                        const CompareOptions& options = {});

}  // namespace ulpgate::runs

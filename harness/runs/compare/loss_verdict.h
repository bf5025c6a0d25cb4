#pragma once

#include <string>

#include "harness/runs/compare/noise_band.h"
#include "harness/runs/run.h"

namespace ulpgate::runs {

enum class LossOutcome : std::uint8_t { same, diverged, inconclusive, absent };

enum class LossCause : std::uint8_t {
  none,
  // Of a divergence.
  not_finite,
  nan_gradient,
  missing,
  frozen,
  spike,
  offset,
  drift,
  excursion,  ///< apart for a stretch, and together again
  tolerance,
  // Of doubt.
  no_common_steps,
  too_few_steps,
  within_seed_noise,
  both_not_finite,
  incomplete,  ///< the steps that the runs share agree, and there are others
};

struct LossVerdict {
  LossOutcome outcome = LossOutcome::absent;
  LossCause cause = LossCause::none;
  std::optional<Step> first_step;
  /// Where runs that start out equal first differ, be it only by noise.
  std::optional<Step> first_difference;
  /// A spike, or the start of a stretch apart, from which the candidate recovered.
  std::optional<Step> passing_gap;
  bool is_validation = false;
  Noise noise = Noise::none;
  Aligned aligned;
  /// For each fifth of the steps. Empty with a tolerance, or with too few steps.
  std::vector<Band> bands;
  /// The one that decided.
  std::optional<Band> band;
};

/// With a `limit`, any step that is further than that share from every baseline is a divergence.
LossVerdict judge_loss(const std::vector<Run>& baselines, const Run& candidate,
                       std::optional<double> limit);

}  // namespace ulpgate::runs

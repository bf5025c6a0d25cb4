#include "harness/runs/compare/loss_verdict.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <set>

namespace ulpgate::runs {
namespace {

using Curves = std::vector<const Curve*>;
using enum LossCause;

// Shares of the loss.
constexpr double largest_chaotic_spike = 0.5;
constexpr double largest_chaotic_excursion = 0.1;

/// Keeps the finding that comes first.
void find(LossVerdict& verdict, LossCause cause, std::optional<Step> step) {
  if (step && (verdict.outcome != LossOutcome::diverged || step < verdict.first_step)) {
    verdict.outcome = LossOutcome::diverged;
    verdict.cause = cause;
    verdict.first_step = step;
  }
}

/// The first step at which the candidate is not finite and some baseline is sound, or at which it
/// is finite and no baseline is.
std::optional<Step> first_unmatched_nan(const Curves& baselines, const Curve& candidate) {
  for (std::size_t place = 0; place < candidate.size(); ++place) {
    const Point point = candidate[place];
    const auto is_broken = [&](const Curve* curve) {
      // Past its end, a baseline is taken to stay as it was.
      const double beyond = point.step > curve->back().step ? curve->back().value : 0;
      return !std::isfinite(curve->at(point.step).value_or(beyond));
    };
    if (std::isfinite(point.value) ? std::ranges::all_of(baselines, is_broken)
                                   : std::ranges::none_of(baselines, is_broken)) {
      return point.step;
    }
  }
  return std::nullopt;
}

/// Where the candidate starts to repeat one value to its end, while the baseline moves on.
std::optional<Step> first_frozen(const Aligned& aligned) {
  constexpr std::size_t min_steps = 5;
  Window window{aligned.size(), aligned.size()};
  while (window.first > 0 && aligned.candidate[window.first - 1] == aligned.candidate.back()) {
    --window.first;
  }
  const std::span<const double> theirs = window.of(aligned.baselines.front());
  if (window.size() < min_steps || 5 * std::set(theirs.begin(), theirs.end()).size() <
                                       4 * std::min<std::size_t>(window.size(), 50)) {
    return std::nullopt;
  }
  return aligned.steps[window.first + (aligned.gap[window.first] == 0 ? 1 : 0)];
}

/// Where the candidate goes on timing its steps, and no longer gives the losses that it should.
std::optional<Step> first_missing(const Run& baseline, const Run& candidate) {
  constexpr std::size_t min_steps = 3;
  std::vector<Step> steps;
  const Curve& clock = candidate.step_ms.empty() ? candidate.throughput : candidate.step_ms;
  for (std::size_t place = 0; place < clock.size() && steps.size() < min_steps; ++place) {
    const Step step = clock[place].step;
    if ((candidate.loss.empty() || step > candidate.loss.back().step) && baseline.loss.at(step)) {
      steps.push_back(step);
    }
  }
  // A run that logs its loss less often, or only on validation, has lost nothing.
  const std::size_t size = candidate.loss.size();
  const Step interval = size < 2 ? 0 : candidate.loss.back().step - candidate.loss[size - 2].step;
  if (steps.size() < min_steps ||
      (size == 0 ? !candidate.val_loss.empty()
                 : clock.back().step <= candidate.loss.back().step + 2 * interval)) {
    return std::nullopt;
  }
  return steps.front();
}

std::optional<Step> first_beyond(const Aligned& aligned, double limit) {
  for (std::size_t place = 0; place < aligned.size(); ++place) {
    const auto is_far = [&](const Values& run) {
      return std::abs(aligned.candidate[place] - run[place]) > limit * std::abs(run[place]);
    };
    if (std::ranges::all_of(aligned.baselines, is_far)) {
      return aligned.steps[place];
    }
  }
  return std::nullopt;
}

void doubt(LossVerdict& verdict, LossCause cause) {
  if (verdict.outcome == LossOutcome::same) {
    verdict.outcome = LossOutcome::inconclusive;
    verdict.cause = cause;
  }
}

/// Whether the gap has grown by about as much in each of the last two stretches.
bool is_still_growing(const std::vector<Band>& bands) {
  const auto size = [&](std::size_t from_end) {
    return std::abs(bands[bands.size() - from_end].gap);
  };
  return bands.size() >= 3 && size(1) > 1.15 * size(2) && size(2) > 1.15 * size(3);
}

bool is_beyond(const Band& band) {
  return std::abs(band.gap) > band.diverged;
}

void blame(LossVerdict& verdict, const Band& band, LossCause cause) {
  verdict.band = band;
  find(verdict, cause, verdict.aligned.steps[parting_place(verdict.aligned, band)]);
}

// Where training has blown rounding up, it does so most in a spike or a steep fall. Runs of one
// commit then part for a while, and only a far larger gap means anything. These two return whether
// they have decided.

bool judge_spikes(LossVerdict& verdict, const Band& last) {
  const Aligned& aligned = verdict.aligned;
  std::size_t place = find_spike(aligned, verdict.noise);
  if (place < aligned.size() && is_amplified(aligned, last) &&
      aligned.gap.back() < aligned.gap[place] / 2) {
    verdict.passing_gap = aligned.steps[place];
    place = find_spike(aligned, verdict.noise, largest_chaotic_spike);
  }
  if (place < aligned.size()) {
    find(verdict, spike, aligned.steps[place]);
  }
  return place < aligned.size();
}

bool judge_earlier_bands(LossVerdict& verdict, const Band& last) {
  const Aligned& aligned = verdict.aligned;
  // While the loss falls steeply, other seeds pass each level at other steps.
  const bool is_seeded = verdict.noise <= Noise::rounding;
  for (const Band& band : std::span(verdict.bands).subspan(is_seeded ? 0 : 1)) {
    if (band.window.size() < 5 || !is_beyond(band)) {
      continue;
    }
    if (!is_seeded) {
      verdict.band = std::abs(last.gap) > last.same ? last : band;
      doubt(verdict, within_seed_noise);
      return true;
    }
    if (!is_amplified(aligned, last) ||
        std::abs(band.gap) > largest_chaotic_excursion * band.level) {
      blame(verdict, band, excursion);
      return true;
    }
    verdict.passing_gap = verdict.passing_gap.value_or(aligned.steps[parting_place(aligned, band)]);
  }
  return false;
}

void judge_gap(LossVerdict& verdict) {
  const Aligned& aligned = verdict.aligned;
  const std::size_t size = aligned.size();
  const std::size_t parts = std::min<std::size_t>(5, size);
  for (std::size_t part = 0; part < parts; ++part) {
    verdict.bands.push_back(
        band_over(aligned, verdict.noise, {part * size / parts, (part + 1) * size / parts}));
  }
  const Band last = verdict.bands.back();
  const Band very_last =
      band_over(aligned, verdict.noise, {size - std::max<std::size_t>(size / 20, 1), size});
  verdict.band = last;
  if (is_beyond(last) || (very_last.window.size() >= 5 && is_beyond(very_last))) {
    blame(verdict, is_beyond(last) ? last : very_last,
          is_still_growing(verdict.bands) ? drift : offset);
    return;
  }
  // On other batches the steps are so noisy that a longer stretch shows more.
  if (verdict.noise == Noise::data_order) {
    if (const Band half = band_over(aligned, verdict.noise, {size / 2, size}); is_beyond(half)) {
      blame(verdict, half, offset);
      return;
    }
  }
  if (!judge_spikes(verdict, last) && !judge_earlier_bands(verdict, last) &&
      std::abs(last.gap) > last.same) {
    doubt(verdict, within_seed_noise);
  }
}

std::optional<Step> first_difference(const Aligned& aligned) {
  const auto found = std::ranges::find_if(aligned.gap, [](double gap) { return gap != 0; });
  return found == aligned.gap.begin() || found == aligned.gap.end()
             ? std::nullopt
             : std::optional(aligned.steps[static_cast<std::size_t>(found - aligned.gap.begin())]);
}

LossVerdict judge_curves(const Curves& baselines, const Curve& candidate,
                         std::optional<double> limit, Noise min_noise) {
  constexpr std::size_t min_steps = 3;
  LossVerdict verdict;
  verdict.outcome = LossOutcome::same;
  verdict.aligned = align(baselines, candidate);
  const Aligned& aligned = verdict.aligned;
  find(verdict, not_finite, first_unmatched_nan(baselines, candidate));
  if (aligned.size() == 0) {
    doubt(verdict, no_common_steps);
    return verdict;
  }
  verdict.noise = noise_of(aligned);
  verdict.first_difference = first_difference(aligned);
  if (!std::isfinite(candidate.back().value)) {
    doubt(verdict, both_not_finite);
  }
  if (limit) {
    find(verdict, tolerance, first_beyond(aligned, *limit));
    return verdict;
  }
  find(verdict, frozen, first_frozen(aligned));
  if (verdict.noise != Noise::none) {
    verdict.noise = std::max(verdict.noise, min_noise);
  }
  if (aligned.size() < min_steps) {
    doubt(verdict, too_few_steps);
  } else if (verdict.noise != Noise::none && verdict.cause != frozen) {
    judge_gap(verdict);
  }
  return verdict;
}

Curve counted(const Curve& curve) {
  Curve result;
  for (std::size_t place = 0; place < curve.size(); ++place) {
    result.set(static_cast<Step>(place + 1), curve[place].value);
  }
  return result;
}

LossVerdict judge_series(std::span<const Run> baselines, const Run& candidate, Curve Run::* series,
                         std::optional<double> limit, Noise min_noise) {
  // If any run's lines were only counted, the others' steps mean nothing beside them.
  const bool by_count =
      candidate.counts_lines || std::ranges::any_of(baselines, &Run::counts_lines);
  std::deque<Curve> renumbered;
  const auto curve_of = [&](const Run& run) {
    return by_count ? &renumbered.emplace_back(counted(run.*series)) : &(run.*series);
  };
  Curves curves;
  std::ranges::transform(baselines, std::back_inserter(curves), curve_of);
  if ((candidate.*series).empty() || std::ranges::any_of(curves, &Curve::empty)) {
    return {};
  }
  return judge_curves(curves, *curve_of(candidate), limit, min_noise);
}

}  // namespace

LossVerdict judge_loss(const std::vector<Run>& baselines, const Run& candidate,
                       std::optional<double> limit) {
  LossVerdict verdict = judge_series(baselines, candidate, &Run::loss, limit, Noise::none);
  LossVerdict validation = judge_series(baselines, candidate, &Run::val_loss, limit, verdict.noise);
  validation.is_validation = true;
  // A few validation points understate the spread between runs. To overrule the training loss, they
  // must pass the wider limit of each baseline alone.
  const auto parts_on_validation = [&](const Run& run) {
    return judge_series({&run, 1}, candidate, &Run::val_loss, limit, verdict.noise).outcome ==
           LossOutcome::diverged;
  };
  const bool has_nothing =
      verdict.outcome == LossOutcome::absent || verdict.cause == no_common_steps;
  if ((has_nothing && validation.outcome != LossOutcome::absent) ||
      (verdict.outcome != LossOutcome::diverged && validation.outcome == LossOutcome::diverged &&
       std::ranges::all_of(baselines, parts_on_validation))) {
    verdict = std::move(validation);
  }
  const auto is_sound = [](const Run& run) { return !run.lost_loss && !run.nan_gradient; };
  if (std::ranges::all_of(baselines, is_sound)) {
    find(verdict, nan_gradient, candidate.nan_gradient);
    find(verdict, missing, candidate.lost_loss);
    find(verdict, missing, first_missing(baselines.front(), candidate));
  }
  // One side has a loss and the other has none: nothing shows that they agree.
  if (verdict.outcome == LossOutcome::absent && !candidate.crash &&
      (candidate.has_loss() || std::ranges::any_of(baselines, &Run::has_loss))) {
    verdict.outcome = LossOutcome::inconclusive;
    verdict.cause = no_common_steps;
  }
  return verdict;
}

}  // namespace ulpgate::runs

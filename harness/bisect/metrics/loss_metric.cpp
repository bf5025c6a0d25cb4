#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "harness/bisect/metrics/metrics.h"
#include "harness/runs/compare/completeness.h"
#include "harness/runs/compare/loss_verdict.h"
#include "harness/runs/statistics.h"

namespace ulpgate::bisect {
namespace {

using runs::dot;
using runs::Values;

/// Harmless changes of rounding have been measured at 4e-5 of the loss, and the mildest real change
/// at 1.2e-3.
constexpr double rounding = 3e-4;

/// Runs that differ by luck need only be shown to differ by less than other seeds do.
constexpr double min_regression = 0.005;

std::vector<runs::Run> runs_at(const Trials& trials, Node node) {
  std::vector<runs::Run> found;
  for (const Record* record : trials.at(node)) {
    if (record->run.has_loss()) {
      found.push_back(record->run);
    }
  }
  return found;
}

Values minus(Values first, const Values& second) {
  std::ranges::transform(first, second, first.begin(), std::minus());
  return first;
}

/// The ends' curves, on the steps that all of them have.
struct Ends {
  runs::Curve runs::Run::* series = &runs::Run::loss;
  std::vector<runs::Step> steps;
  Values good;
  Values gap;
  double scatter = 0;  ///< the squared distance between two runs of one end

  Ends(const std::vector<runs::Run>& goods, const std::vector<runs::Run>& bads,
       bool parts_on_validation) {
    series = parts_on_validation || goods.front().loss.empty() ? &runs::Run::val_loss : series;
    std::vector<const runs::Curve*> curves;
    for (const auto* end : {&goods, &bads}) {
      for (const runs::Run& run : *end) {
        curves.push_back(&(run.*series));
      }
    }
    const runs::Aligned aligned = runs::align(curves, *curves.front());
    steps = aligned.steps;
    const std::span all(aligned.baselines);
    good = mean_of(all.first(goods.size()));
    gap = minus(mean_of(all.last(bads.size())), good);
    scatter *= 2 / std::max(static_cast<double>(all.size()) - 2, 1.0);
  }

  /// A run's distance from the good end at each step. Empty if it lacks most of the steps.
  [[nodiscard]] Values gap_of(const runs::Run& run, Values& direction) const {
    Values result(steps.size());
    std::size_t present = 0;
    for (std::size_t place = 0; place < steps.size(); ++place) {
      const double value = (run.*series).at(steps[place]).value_or(NAN);
      present += std::isfinite(value) ? 1 : 0;
      result[place] = std::isfinite(value) ? value - good[place] : 0;
      direction[place] = std::isfinite(value) ? direction[place] : 0;
    }
    return 2 * present > steps.size() ? result : Values();
  }

 private:
  Values mean_of(std::span<const Values> curves) {
    Values mean(steps.size());
    for (std::size_t place = 0; place < steps.size(); ++place) {
      // Taken from the first curve, so that equal curves have exactly that mean.
      for (const Values& curve : curves) {
        mean[place] += (curve[place] - curves.front()[place]) / static_cast<double>(curves.size());
      }
      mean[place] += curves.front()[place];
    }
    for (const Values& curve : curves) {
      scatter += dot(minus(curve, mean), minus(curve, mean));
    }
    return mean;
  }
};

/// Weights that give the mean gap over the last half, as a share of the loss, towards the bad end.
Values tail_weights(const Ends& ends) {
  Values weights(ends.steps.size());
  std::fill(weights.begin() + std::ssize(weights) / 2, weights.end(), 1.0);
  const double level = std::max(std::abs(dot(weights, ends.good)), 1e-300);
  const double sign = dot(weights, ends.gap) < 0 ? -1 : 1;
  std::ranges::replace(weights, 1.0, sign / level);
  return weights;
}

std::vector<Reading> projections(const Trials& trials, const Ends& ends, bool is_clear) {
  const Values weights = is_clear ? ends.gap : tail_weights(ends);
  std::vector<Reading> readings;
  for (const Trial& trial : trials.all) {
    Values direction = weights;
    const Values gap = ends.gap_of(trial.record->run, direction);
    const double unit = is_clear ? dot(direction, direction) : 1;
    if (!gap.empty() && unit > 0) {
      readings.push_back(reading_of(trial, dot(gap, direction) / unit));
    }
  }
  return readings;
}

/// 1 for each run whose loss is broken, or spikes if `counts_spikes`. One with no loss gives no
/// reading, unless it `counts_silence`.
std::vector<Reading> failures(const Trials& trials, const std::vector<runs::Run>& goods,
                              const Criteria& criteria, bool counts_spikes, bool counts_silence) {
  std::vector<Reading> readings;
  for (const Trial& trial : trials.all) {
    const runs::Run& run = trial.record->run;
    if (run.has_loss() || counts_silence) {
      const runs::LossVerdict verdict = runs::judge_loss(goods, run, criteria.tolerance);
      const bool is_bad = is_broken(verdict) || !run.has_loss() ||
                          (counts_spikes && verdict.cause == runs::LossCause::spike);
      readings.push_back(reading_of(trial, is_bad ? 1 : 0));
    }
  }
  return readings;
}

/// Without the runs that stop before the longest of their own end, or before both ends.
Trials without_cut_runs(Trials trials, MetricReadings& measured) {
  const auto longest = [&](Node end) {
    const std::vector<const Record*> records = trials.at(end);
    const auto found = std::ranges::max_element(
        records, {}, [](const Record* record) { return record->run.progress().size(); });
    return found == records.end() ? nullptr : *found;
  };
  const Record* good = longest(trials.good);
  const Record* bad = longest(trials.bad);
  if (good == nullptr || bad == nullptr) {
    return trials;
  }
  std::erase_if(trials.all, [&](const Trial& trial) {
    const runs::Run& run = trial.record->run;
    // A run that stops at its NaN has shown all that it can.
    const bool is_cut = run.has_loss() && std::isfinite(run.progress().back().value) &&
                        (trial.node == trials.bad || runs::ends_before(run, good->run)) &&
                        (trial.node == trials.good || runs::ends_before(run, bad->run));
    if (is_cut) {
      measured.cut.insert(trial.node);
    }
    return is_cut;
  });
  if (runs::ends_before(good->run, bad->run) || runs::ends_before(bad->run, good->run)) {
    measured.doubt =
        fmt::format("The good end's log stops at step {}, and the bad end's at step {}.",
                    good->run.progress().back().step, bad->run.progress().back().step);
  } else if (good->run.has_loss() && !std::isfinite(good->run.progress().back().value)) {
    measured.doubt = "The good end's loss is not finite.";
  }
  return trials;
}

/// A NaN from which a run recovers is the fault only if the bad end has no other. The runs that
/// lose theirs are kept in `copies`.
Trials without_harmless_nans(Trials trials, const Criteria& criteria, std::deque<Record>& copies) {
  const auto is_affected = [](const Trial& trial) { return has_passing_nan(trial.record->run); };
  if (criteria.tolerance || std::ranges::none_of(trials.all, is_affected)) {
    return trials;
  }
  Trials cleaned = trials;
  for (Trial& trial : cleaned.all) {
    if (is_affected(trial)) {
      copies.emplace_back(*trial.record).run = without_passing_nans(trial.record->run);
      trial.record = &copies.back();
    }
  }
  const std::vector<runs::Run> goods = runs_at(cleaned, cleaned.good);
  const auto has_other_fault = [&](const runs::Run& run) {
    return !goods.empty() &&
           runs::judge_loss(goods, run, {}).outcome == runs::LossOutcome::diverged;
  };
  const bool is_the_fault = std::ranges::any_of(runs_at(trials, trials.bad), has_passing_nan) &&
                            std::ranges::none_of(runs_at(cleaned, cleaned.bad), has_other_fault);
  return is_the_fault ? trials : cleaned;
}

}  // namespace

runs::Run without_passing_nans(runs::Run run) {
  for (runs::Curve* curve : {&run.loss, &run.val_loss}) {
    const std::vector<runs::Point> points = std::exchange(*curve, {}).points();
    std::size_t lasting = points.size();
    while (lasting > 0 && !std::isfinite(points[lasting - 1].value)) {
      --lasting;
    }
    for (std::size_t place = 0; place < points.size(); ++place) {
      if (place >= lasting || std::isfinite(points[place].value)) {
        curve->set(points[place].step, points[place].value);
      }
    }
  }
  return run;
}

bool has_passing_nan(const runs::Run& run) {
  const runs::Curve& curve = run.progress();
  for (std::size_t place = 1; place < curve.size(); ++place) {
    if (!std::isfinite(curve[place - 1].value) && std::isfinite(curve[place].value)) {
      return true;
    }
  }
  return false;
}

void read_loss_metric(const Trials& finished, const Criteria& criteria, MetricReadings& measured) {
  Evidence& evidence = measured.evidence;
  std::deque<Record> copies;
  const Trials sound =
      without_harmless_nans(without_cut_runs(finished, measured), criteria, copies);
  const std::vector<runs::Run> goods = runs_at(sound, sound.good);
  if (goods.empty()) {
    return;
  }
  const std::vector<runs::Run> bads = runs_at(sound, sound.bad);
  const auto verdict_of = [&](const runs::Run& run) {
    return runs::judge_loss(goods, run, criteria.tolerance);
  };
  std::vector<runs::LossVerdict> verdicts;
  std::ranges::transform(bads, std::back_inserter(verdicts), verdict_of);
  const Ends ends(
      goods, bads.empty() ? goods : bads,
      !verdicts.empty() && std::ranges::all_of(verdicts, &runs::LossVerdict::is_validation));
  // Unless the ends lie far apart, their difference is mostly these few runs' noise, and a
  // projection on it would flatter them.
  const bool is_clear = dot(ends.gap, ends.gap) > 9 * ends.scatter;
  const bool spikes = !is_clear && std::ranges::count(verdicts, runs::LossCause::spike,
                                                      &runs::LossVerdict::cause) > 0;
  evidence.is_binary = criteria.tolerance || spikes || std::ranges::any_of(verdicts, is_broken) ||
                       (bads.empty() && !sound.at(sound.bad).empty());
  if (evidence.is_binary) {
    evidence.readings = failures(sound, goods, criteria, spikes, /*counts_silence=*/bads.empty());
    return;
  }
  measured.is_absent = ends.steps.empty();
  if (measured.is_absent && measured.doubt.empty()) {
    measured.doubt = "The ends have no step with a finite loss in common.";
  }
  measured.is_clear = is_clear;
  measured.is_worse = std::reduce(ends.gap.begin() + std::ssize(ends.gap) / 2, ends.gap.end()) >= 0;
  const bool projects = is_clear && !criteria.reads_last_half;
  // On other batches, luck may hide a regression.
  const auto is_smooth = [](const runs::LossVerdict& each) {
    return each.bands.empty() || !runs::is_amplified(each.aligned, each.bands.back());
  };
  measured.is_harmless =
      is_clear && std::ranges::all_of(verdicts, is_smooth) && goods.size() + bads.size() > 2 &&
      std::ranges::all_of(verdicts, [](auto& each) {
        return each.outcome == runs::LossOutcome::same && each.noise <= runs::Noise::rounding;
      });
  evidence.min_change = projects ? 0 : rounding;
  evidence.largest_harmless = projects ? 0 : min_regression;
  evidence.min_share = 0.25;
  Trials whole = sound;
  std::erase_if(whole.all,
                [&](const Trial& trial) { return is_broken(verdict_of(trial.record->run)); });
  evidence.readings = projections(whole, ends, projects);
}

}  // namespace ulpgate::bisect

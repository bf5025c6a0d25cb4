#include "harness/bisect/early/horizon.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>

#include "harness/bisect/early/cutoff.h"
#include "harness/runs/compare/completeness.h"
#include "harness/runs/compare/loss_verdict.h"
#include "harness/runs/compare/time_verdict.h"
#include "harness/runs/statistics.h"

namespace ulpgate::bisect {
namespace {

using runs::Run;
using runs::Step;

/// Whether the first steps of the good and of the bad end show what their whole runs do.
using Suffices = std::function<bool(const Run&, const Run&)>;

/// The first of some growing numbers of steps from which on all suffice, or the one after it if
/// `adds_margin`. Past two thirds of a run there is too little to save.
std::optional<Step> first_that_suffices(const Record& good, const Record& bad,
                                        std::size_t min_points, bool adds_margin,
                                        const Suffices& suffices) {
  const runs::Curve& curve = good.run.progress();
  std::vector<Step> steps;
  for (std::size_t count = min_points; 3 * count <= 2 * curve.size(); count += count / 2) {
    steps.push_back(curve[count - 1].step);
  }
  std::size_t first = steps.size();
  while (first > 0 && suffices(first_steps_of(good, steps[first - 1]).run,
                               first_steps_of(bad, steps[first - 1]).run)) {
    --first;
  }
  first += adds_margin && first > 0 ? 1 : 0;
  return first < steps.size() ? std::optional(steps[first]) : std::nullopt;
}

std::optional<Step> horizon_of_crash(const Record& good, const Record& bad) {
  if (signature_of(bad, Metric::crash).empty()) {
    return std::nullopt;
  }
  // It need not come at the same step each time.
  return first_that_suffices(good, bad, 8, false, [&](const Run& part, const Run&) {
    return part.progress().size() >= 2 * bad.run.progress().size() + 4;
  });
}

std::optional<Step> horizon_of_loss(const Record& good, const Record& bad,
                                    const Criteria& criteria) {
  const auto differs = [&](const Run& ours, const Run& theirs) {
    const runs::LossVerdict verdict = runs::judge_loss({ours}, theirs, criteria.tolerance);
    return is_broken(verdict) ||
           (verdict.outcome != runs::LossOutcome::same && !verdict.bands.empty() &&
            std::abs(verdict.bands.back().gap) > verdict.bands.back().same);
  };
  // A NaN that passes is the fault only if no later step shows another.
  Record lasting = bad;
  lasting.run = without_passing_nans(bad.run);
  return differs(good.run, lasting.run) ? first_that_suffices(good, lasting, 4, true, differs)
                                        : std::nullopt;
}

std::optional<Step> horizon_of_time(const Record& good, const Record& bad,
                                    const Criteria& criteria) {
  const auto ratio_of = [&](const Run& ours, const Run& theirs) {
    return runs::judge_time({ours}, theirs, criteria.min_slowdown).ratio;
  };
  const std::optional<runs::Ratio> whole = ratio_of(good.run, bad.run);
  if (!whole || criteria.is_wall_clock || !good.run.benchmarks.empty()) {
    return std::nullopt;
  }
  // A bad end that stopped at its NaN has no more steps to compare.
  const Record reference =
      bad.cut == Cut::none ? good : first_steps_of(good, bad.run.progress().back().step);
  const double change = std::log(whole->value);
  const double slack = std::max(change, std::log1p(criteria.min_slowdown)) / 4;
  const double largest_gap = std::clamp(std::log(whole->high / whole->value), 0.6 * slack, slack);
  return first_that_suffices(reference, bad, 8, false, [&](const Run& ours, const Run& theirs) {
    const std::optional<runs::Ratio> part = ratio_of(ours, theirs);
    // No whole run checks a time's culprit, so the rest must hold no second slowdown.
    return part && !runs::ends_before(theirs, ours) &&
           std::log(part->high / part->value) <= 2 * slack &&
           std::log(part->value) >= change - largest_gap && std::log(part->value) <= change + slack;
  });
}

std::optional<Step> horizon_of_series(const Record& good, const Record& bad,
                                      const Criteria& criteria) {
  const runs::Goal& goal = criteria.goal;
  const auto worsening = [&](const Run& ours, const Run& theirs) {
    return goal.worsening(goal.figure_of(ours.metric), goal.figure_of(theirs.metric));
  };
  const double whole = worsening(good.run, bad.run);
  return first_that_suffices(good, bad, 12, true, [&](const Run& ours, const Run& theirs) {
    const runs::Aligned aligned = runs::align({&ours.metric}, theirs.metric);
    const double gap = std::abs(goal.figure_of(ours.metric) - goal.figure_of(theirs.metric));
    return whole > criteria.min_change_of_series() && worsening(ours, theirs) >= 0.75 * whole &&
           gap > 3 * runs::roughness_of_gap(aligned);
  });
}

const Record* first_whole_run(const Trials& trials, Node node, const Criteria& criteria) {
  const std::vector<const Record*> records = trials.at(node);
  const auto found = std::ranges::find_if(records, [&](const Record* record) {
    return record->is_whole() && !is_untestable(*record, criteria);
  });
  return found == records.end() ? nullptr : *found;
}

/// Whether the start of each log reads as the start of the whole log does.
bool reads_in_part(const Trials& trials, const Run& whole) {
  return !whole.progress().has_rewound() &&
         std::ranges::all_of(trials.all, [&](const Trial& trial) {
           const Run& part = trial.record->run;
           return trial.record->is_whole() ||
                  (part.format == whole.format && part.series == whole.series &&
                   part.counts_lines == whole.counts_lines && part.has_loss() == whole.has_loss() &&
                   part.has_time() == whole.has_time() && !part.progress().empty());
         });
}

}  // namespace

Trials whole_runs(Trials trials) {
  std::erase_if(trials.all, [](const Trial& trial) { return !trial.record->is_whole(); });
  return trials;
}

std::optional<Step> Horizons::of(Metric metric, const Trials& trials, const Criteria& criteria) {
  const Record* good = first_whole_run(trials, trials.good, criteria);
  const Record* bad = first_whole_run(trials, trials.bad, criteria);
  if (criteria.runs_whole || good == nullptr || bad == nullptr ||
      !signature_of(*good, Metric::crash).empty() || !reads_in_part(trials, good->run)) {
    return std::nullopt;
  }
  const auto [known, is_new] = steps_.try_emplace({metric, good, bad});
  if (!is_new) {
    return known->second;
  }
  if (metric == Metric::crash && !criteria.is_flaky) {
    known->second = horizon_of_crash(*good, *bad);
  } else if (metric == Metric::loss) {
    known->second = horizon_of_loss(*good, *bad, criteria);
  } else if (metric == Metric::time) {
    known->second = horizon_of_time(*good, *bad, criteria);
  } else if (metric == Metric::series) {
    known->second = horizon_of_series(*good, *bad, criteria);
  }
  return known->second;
}

Trials Horizons::up_to(Step step, Trials trials) {
  std::erase_if(trials.all, [&](const Trial& trial) {
    const runs::Curve& progress = trial.record->run.progress();
    return !trial.record->is_whole() && (progress.empty() || progress.back().step < step);
  });
  for (Trial& trial : trials.all) {
    const auto [part, is_new] = parts_.try_emplace({trial.record, step});
    if (is_new) {
      part->second = first_steps_of(*trial.record, step);
    }
    trial.record = &part->second;
  }
  return trials;
}

Cutoff cutoff_at_nan(const Trials& trials, const Criteria& criteria) {
  // Loss scaling may overflow at 16 steps in a row, while it finds its level.
  constexpr std::size_t passing_nans = 20;
  if (!criteria.ends_at_nan) {
    return {};
  }
  const auto fails = [](const Record* each) { return !signature_of(*each, Metric::crash).empty(); };
  const std::vector<const Record*> goods = trials.at(trials.good);
  const std::vector<const Record*> bads = trials.at(trials.bad);
  const bool is_sure =
      !goods.empty() && !bads.empty() && std::ranges::none_of(trials.all, [](const Trial& trial) {
        return has_passing_nan(trial.record->run);
      });
  Cutoff cutoff{.nan_points = is_sure ? lasting_nans : passing_nans};
  if (std::ranges::any_of(bads, fails) || criteria.is_wall_clock) {
    cutoff.min_points = std::numeric_limits<int>::max();  // the crash or the time comes at the end
  } else if (criteria.seeks(Metric::time)) {
    cutoff.min_points = min_timed_points;
  }
  return cutoff;
}

}  // namespace ulpgate::bisect

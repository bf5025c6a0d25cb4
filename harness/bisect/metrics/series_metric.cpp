#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "harness/bisect/metrics/metrics.h"
#include "harness/runs/compare/completeness.h"

namespace ulpgate::bisect {

void read_series_metric(const Trials& sound, const Criteria& criteria, MetricReadings& measured) {
  const runs::Goal& goal = criteria.goal;
  Evidence& evidence = measured.evidence;
  measured.subject = goal.name;
  Trials logged = sound;
  std::erase_if(logged.all, [](const Trial& trial) { return trial.record->run.metric.empty(); });
  const auto longest = [&](Node end) -> const runs::Run& {
    return std::ranges::max(logged.at(end), {}, [](auto* each) { return each->run.metric.size(); })
        ->run;
  };
  if (logged.at(logged.good).empty() || logged.at(logged.bad).empty()) {
    return;
  }
  const runs::Run& good = longest(logged.good);
  const runs::Run& bad = longest(logged.bad);
  const double level = goal.figure_of(good.metric);
  const double far_level = goal.figure_of(bad.metric);
  if (!std::isfinite(level)) {
    measured.is_absent = true;
    measured.doubt = fmt::format("The good end's {} is not finite.", goal.name);
    return;
  }
  if (runs::ends_before(good, bad) || runs::ends_before(bad, good)) {
    measured.doubt =
        fmt::format("The good end logs {} up to step {}, and the bad end up to step {}.", goal.name,
                    good.metric.back().step, bad.metric.back().step);
  }
  evidence.is_binary = !std::isfinite(far_level);
  evidence.drifts = !evidence.is_binary && goal.summary() == runs::Summary::usual;
  evidence.min_change = evidence.is_binary ? 0 : criteria.min_change_of_series();
  evidence.largest_harmless = criteria.min_change ? 0 : runs::usual_luck;
  evidence.min_step = evidence.drifts ? evidence.min_change : 0;
  evidence.min_share = 0.15;
  const double unit = std::max(std::abs(level == 0 ? far_level : level), 1e-300);
  for (const Trial& trial : logged.all) {
    const runs::Run& run = trial.record->run;
    const double figure = goal.figure_of(run.metric);
    if (evidence.is_binary) {
      evidence.readings.push_back(reading_of(trial, std::isfinite(figure) ? 0 : 1));
    } else if (runs::ends_before(run, good) && runs::ends_before(run, bad)) {
      measured.cut.insert(trial.node);
    } else if (std::isfinite(figure) && !is_disturbed(*trial.record, Metric::series, criteria)) {
      evidence.readings.push_back(
          reading_of(trial, (goal.is_higher_better ? level - figure : figure - level) / unit));
    }
  }
}

}  // namespace ulpgate::bisect

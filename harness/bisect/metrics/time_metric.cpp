#include <algorithm>
#include <cmath>

#include "harness/base/text.h"
#include "harness/bisect/metrics/metrics.h"
#include "harness/runs/compare/completeness.h"
#include "harness/runs/compare/time_verdict.h"
#include "harness/runs/statistics.h"

namespace ulpgate::bisect {
namespace {

/// Whether the command ran fewer benchmarks than at first, as it does when it is told which matter.
bool is_selection(const Trial& trial, const Trials& trials) {
  const auto rows_at = [&](Node end) {
    return trials.at(end).empty() ? 0 : trials.at(end).front()->run.benchmarks.size();
  };
  return trial.record->run.benchmarks.size() < std::min(rows_at(trials.good), rows_at(trials.bad));
}

/// The benchmarks that are clearly slower at the bad end, or else the one that comes nearest. Among
/// all the others, one slower row would drown.
std::vector<std::string> slower_rows(const Trials& trials, const runs::Run& reference,
                                     double min_change) {
  std::vector<std::string> rows;
  std::pair<double, std::string> worst(-INFINITY, reference.benchmarks.front().name);
  for (const runs::Benchmark& row : reference.benchmarks) {
    std::array<std::vector<double>, 2> ends;
    for (const Trial& trial : trials.all) {
      if ((trial.node == trials.good || trial.node == trials.bad) && !is_selection(trial, trials)) {
        ends.at(trial.node == trials.bad ? 1 : 0)
            .push_back(log_time_of(trial.record->run, row.name));
      }
    }
    const double change = runs::mean(ends[1]) - runs::mean(ends[0]);
    const double noise = std::max(runs::deviation(ends[0]), runs::deviation(ends[1]));
    if (change >= std::max(min_change, 4 * noise)) {
      rows.push_back(row.name);
    }
    worst = change > worst.first ? std::pair(change, row.name) : worst;
  }
  return rows.empty() ? std::vector{worst.second} : rows;
}

std::string what_is_not_compared(const Trials& trials, const runs::Run& reference) {
  for (const Record* bad : trials.at(trials.bad)) {
    const std::vector<Omission> omissions = runs::omissions_between(reference, bad->run);
    if (!omissions.empty() && !is_selection({trials.bad, bad}, trials)) {
      return "The ends are not compared in " + omissions.back().what + ": " +
             omissions.back().reason + ".";
    }
  }
  return "";
}

/// For a log with too few steps to leave out a warm-up.
double log_of_last_time(const runs::Run& run, bool from_throughput) {
  const runs::Curve& curve = from_throughput ? run.throughput : run.step_ms;
  return curve.empty() ? NAN : std::log(curve.back().value) * (from_throughput ? -1 : 1);
}

double log_ratio_of_steps(const std::vector<runs::Run>& reference, const runs::Run& run,
                          double min_slowdown) {
  if (const std::optional<runs::Ratio> ratio =
          runs::judge_time(reference, run, min_slowdown).ratio) {
    return std::log(ratio->value);
  }
  const bool from_throughput = reference.front().step_ms.empty();
  return log_of_last_time(run, from_throughput) -
         log_of_last_time(reference.front(), from_throughput);
}

}  // namespace

double log_time_of(const runs::Run& run, const std::string& row) {
  const auto found = std::ranges::find(run.benchmarks, row, &runs::Benchmark::name);
  return found == run.benchmarks.end() ? NAN : std::log(found->seconds);
}

void read_time_metric(const Trials& sound, const Criteria& criteria, MetricReadings& measured) {
  Evidence& evidence = measured.evidence;
  evidence.drifts = true;
  evidence.min_change = std::log1p(criteria.min_slowdown);
  evidence.min_step = evidence.min_change;
  evidence.min_share = 0.15;
  Trials timed = sound;
  std::erase_if(timed.all, [&](const Trial& trial) {
    return is_disturbed(*trial.record, Metric::time, criteria) ||
           (criteria.is_wall_clock ? trial.record->cut != Cut::none
                                   : !trial.record->run.has_time());
  });
  if (timed.at(timed.good).empty()) {
    return;
  }
  const Record& first = *timed.at(timed.good).front();
  const std::vector<runs::Run> reference = {first.run};
  std::vector<std::string> rows;
  if (!criteria.is_wall_clock && !first.run.benchmarks.empty()) {
    rows = slower_rows(timed, first.run, evidence.min_change);
    measured.subject = join(rows);
    measured.benchmarks = rows;
    measured.doubt = what_is_not_compared(timed, first.run);
  }
  if (!criteria.is_wall_clock && !first.run.unsure_time.empty()) {
    measured.doubt = first.run.unsure_time + ".";
  }
  for (const Trial& trial : timed.all) {
    std::vector<double> logs;
    logs.reserve(rows.size() + 1);
    for (const std::string& row : rows) {
      logs.push_back(log_time_of(trial.record->run, row) - log_time_of(first.run, row));
    }
    if (rows.empty()) {
      logs.push_back(criteria.is_wall_clock
                         ? std::log(trial.record->seconds / first.seconds)
                         : log_ratio_of_steps(reference, trial.record->run, criteria.min_slowdown));
    }
    const bool is_alone = !rows.empty() && is_selection(trial, timed);
    if (std::isfinite(runs::mean(logs))) {
      evidence.readings.push_back(reading_of(trial, runs::mean(logs)));
      // Without the others before it, a benchmark may take another time.
      evidence.readings.back().machine += is_alone ? ", alone" : "";
    } else if (is_alone) {
      measured.cut.insert(trial.node);
    }
  }
}

}  // namespace ulpgate::bisect

// Reduces each run to one number for each metric.
#pragma once

#include <algorithm>

#include "harness/bisect/model/posterior.h"
#include "harness/bisect/record.h"
#include "harness/runs/compare/loss_verdict.h"

namespace ulpgate::bisect {

/// In the order in which they are searched. A NaN makes a run faster, so loss comes before time.
enum class Metric : std::uint8_t { exit, crash, loss, time, series };

std::string_view name_of(Metric metric);

struct Criteria {
  std::vector<Metric> metrics = {Metric::crash, Metric::loss, Metric::time};
  std::set<int> skip_exits = {125};
  std::optional<double> tolerance{};  ///< of the loss, at any step
  double min_slowdown = 0.02;
  bool is_wall_clock = false;
  bool is_flaky = false;
  bool may_share_machine = false;
  bool reads_last_half = false;  ///< the loss is its mean there, however far apart the ends lie
  runs::Goal goal{};             ///< of the metric `series`
  std::optional<double> min_change{};  ///< of the same
  bool runs_whole = false;             ///< no run is ended at a step
  bool ends_at_nan = false;
  /// Several repositories may not fit each other, so only the bad end's kind of failure counts.
  bool may_mismatch = false;

  [[nodiscard]] bool seeks(Metric metric) const { return std::ranges::count(metrics, metric) > 0; }
  [[nodiscard]] double min_change_of_series() const {
    return min_change.value_or(goal.usual_min_change());
  }
  /// Whether it depends on what else the machine does.
  [[nodiscard]] bool is_timed(Metric metric) const {
    return metric == Metric::time ||
           (metric == Metric::series && goal.summary() == runs::Summary::usual);
  }
};

/// A run that ends at a NaN gives a time only if it has logged so many steps.
inline constexpr std::size_t min_timed_points = 20;

struct Trial {
  Node node;
  const Record* record;
};

/// The records of one search, and its two ends.
struct Trials {
  Node good = 0;
  Node bad = 0;
  std::vector<Trial> all;
  std::set<Node> built{};  ///< those that could run now with no build
  double build_cost = 0;   ///< of any other, in runs

  [[nodiscard]] std::vector<const Record*> at(Node node) const;
};

struct MetricReadings {
  Evidence evidence;
  std::vector<std::string> benchmarks{};  ///< those that are slower
  bool is_absent = false;                 ///< the ends ran, and one of them printed no such thing
  bool is_harmless = false;               ///< the ends' losses differ by no more than rounding
  std::string subject{};  ///< what is measured, where that is not plain: a benchmark's rows
  std::string doubt{};    ///< what the ends leave uncompared, so that they are not shown alike
  bool is_clear = false;  ///< the ends' losses lie far apart, for their noise
  bool is_worse = true;   ///< the bad end's loss is the higher one
  std::set<Node> cut{};   ///< whose log stopped early, and is left out
};

/// It did not build, or it asked to be skipped.
bool is_untestable(const Record& record, const Criteria& criteria);

/// How it failed, without what varies from run to run. Empty if it did not.
std::string signature_of(const Record& record, Metric metric);

/// The same, with the last lines of one that raised no exception.
std::string words_of_failure(const Record& record);

/// Other probes may have been on its machine, so it gives no time.
bool is_disturbed(const Record& record, Metric metric, const Criteria& criteria);

/// A failure that has no size: a NaN, a loss that froze or went missing, a limit passed.
bool is_broken(const runs::LossVerdict& verdict);

/// Whether its loss was not finite at some step, and was again at a later one.
bool has_passing_nan(const runs::Run& run);
runs::Run without_passing_nans(runs::Run run);

/// Whether the run ended too soon, at a crash or a NaN, to give a reading of a level.
bool ends_too_soon(const Record& record, Metric metric);

MetricReadings read_metric(Metric metric, const Trials& trials, const Criteria& criteria);

/// Of one benchmark. NaN if the run lacks it.
double log_time_of(const runs::Run& run, const std::string& row);

// Those that take some work. `sound` holds the runs that finished well.
void read_loss_metric(const Trials& sound, const Criteria& criteria, MetricReadings& measured);
void read_time_metric(const Trials& sound, const Criteria& criteria, MetricReadings& measured);

void read_series_metric(const Trials& sound, const Criteria& criteria, MetricReadings& measured);

inline Reading reading_of(const Trial& trial, double value) {
  return {trial.node, value, trial.record->machine, trial.record->invocation};
}

}  // namespace ulpgate::bisect

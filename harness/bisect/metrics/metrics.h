// Reduces each run to one number for each metric.
#pragma once

#include "harness/bisect/model/posterior.h"
#include "harness/bisect/record.h"

namespace ulpgate::bisect {

/// In the order in which they are searched. A NaN makes a run faster, so loss comes before time.
enum class Metric : std::uint8_t { exit, crash, loss, time };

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
};

struct Trial {
  Node node;
  const Record* record;
};

/// The records of one search, and its two ends.
struct Trials {
  Node good = 0;
  Node bad = 0;
  std::vector<Trial> all;

  [[nodiscard]] std::vector<const Record*> at(Node node) const;
};

struct MetricReadings {
  Evidence evidence;
  bool is_absent = false;    ///< the ends ran, and one of them printed no such thing
  bool is_harmless = false;  ///< the ends' losses differ by no more than rounding
  std::string subject{};     ///< what is measured, where that is not plain: a benchmark's rows
  std::string doubt{};       ///< what the ends leave uncompared, so that they are not shown alike
  bool is_clear = false;     ///< the ends' losses lie far apart, for their noise
  bool is_worse = true;      ///< the bad end's loss is the higher one
  std::set<Node> cut{};      ///< whose log stopped early, and is left out
};

/// It did not build, or it asked to be skipped.
bool is_untestable(const Record& record, const Criteria& criteria);

/// How it failed, without what varies from run to run. Empty if it did not.
std::string signature_of(const Record& record, Metric metric);

MetricReadings read_metric(Metric metric, const Trials& trials, const Criteria& criteria);

// The two that take some work. `sound` holds the runs that finished well.
void read_loss_metric(const Trials& sound, const Criteria& criteria, MetricReadings& measured);
void read_time_metric(const Trials& sound, const Criteria& criteria, MetricReadings& measured);

inline Reading reading_of(const Trial& trial, double value) {
  return {trial.node, value, trial.record->machine, trial.record->invocation};
}

}  // namespace ulpgate::bisect

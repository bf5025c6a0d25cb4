// Searches one graph for the culprits of several metrics, which share its runs.
#pragma once

#include <functional>

#include "harness/bisect/label.h"
#include "harness/bisect/metrics/metrics.h"
#include "harness/bisect/model/metric_search.h"

namespace ulpgate::bisect {

struct Space {
  Graph graph;
  std::vector<Subject> subjects;
  std::vector<Label> labels;
  bool seeks_fix = false;  ///< the last node is the good end
};

struct Plan {
  Criteria criteria;
  std::optional<std::size_t> max_runs{};
  /// It asks only whether the good end is better, and spends few runs on an answer of no.
  bool is_scouting = false;
  /// The nodes between the ends are built in another way than they are, which may not work at all.
  bool rewrites_pins = false;
  std::function<void(const std::string&)> tell = [](const std::string&) {};  ///< a line of progress
};

/// A node that changes the loss and does not make it worse, as far as one can tell.
struct LossChange {
  enum class Kind : std::uint8_t { rounding, seed, data_order, improvement };
  Node node = 0;
  Node before = 0;
  Kind kind = Kind::rounding;
  double effect = 0;          ///< on the last half's mean, as a share of it; lower is better
  bool may_be_worse = false;  ///< it is too large for luck alone to be sure, and too small to blame
};

struct Finding {
  Metric metric = Metric::exit;
  MetricReadings measured;
  NextStep next_step;
  std::vector<LossChange> changes{};
  std::optional<runs::Step> horizon{};  ///< its readings are of the steps up to this one
  bool needs_whole_runs = false;        ///< of the next probes, in spite of that
  bool has_left_horizon = false;  ///< the first steps led nowhere, so whole runs alone are read
};

/// Why a search ended.
enum class Stop : std::uint8_t {
  finished,
  out_of_runs,
  interrupted,
  unusable_end,     ///< it does not build, lacks a program or prints no metric
  both_fail,        ///< in the same way
  good_fails,       ///< and the bad end does not
  ends_fail,        ///< each in its own way, or the bad one where only a loss or time is sought
  stopped_working,  ///< what was built or ran before no longer does
  nothing_builds,   ///< of the nodes between the ends
  resumes,          ///< a run goes on from where an earlier one ended
};

struct Outcome {
  Stop stop = Stop::finished;
  const Record* witness = nullptr;  ///< the run of an end that stopped it
  Trials trials;
  std::vector<Finding> findings;
  std::optional<std::size_t> max_runs{};  ///< the plan's, if it ran out of runs
};

Outcome search(const Space& space, const Plan& plan, Prober& prober);

/// How many more probes --max-runs allows.
std::size_t runs_allowed(const Plan& plan, const Prober& prober);

}  // namespace ulpgate::bisect

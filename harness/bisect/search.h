// Searches one graph for the culprits of several metrics, which share its runs.
#pragma once

#include <functional>

#include "harness/bisect/metrics/metrics.h"
#include "harness/bisect/model/metric_search.h"

namespace ulpgate::bisect {

/// How a node is shown: a commit's id and subject, or a value.
struct Label {
  std::string id;
  std::string title{};
};

struct Space {
  Graph graph;
  std::vector<Subject> subjects;
  std::vector<Label> labels;
  bool seeks_fix = false;  ///< the last node is the good end
};

struct Progress {
  std::size_t runs = 0;
  Metric metric = Metric::exit;
  std::size_t candidates = 0;  ///< 0 while the ends are compared
  int expected_runs = 0;
  std::vector<Label> probes;
};

struct Plan {
  Criteria criteria;
  std::optional<std::size_t> max_runs{};
  std::function<void(const Progress&)> show = [](const Progress&) {};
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

}  // namespace ulpgate::bisect

// How many steps a probe needs. The ends run whole once, and show from which step on they are as
// far apart as a search needs. That step is the metric's horizon.
#pragma once

#include "harness/bisect/metrics/metrics.h"

namespace ulpgate::bisect {

/// Without the runs that were ended at a step.
Trials whole_runs(Trials trials);

class Horizons {
 public:
  /// Nothing if the metric needs whole runs. It depends on the ends' first whole runs alone.
  std::optional<runs::Step> of(Metric metric, const Trials& trials, const Criteria& criteria);

  /// Each run up to `step`, without those that were ended sooner. It points into this.
  Trials up_to(runs::Step step, Trials trials);

 private:
  std::map<std::tuple<Metric, const Record*, const Record*>, std::optional<runs::Step>> steps_;
  std::map<std::pair<const Record*, runs::Step>, Record> parts_;
};

/// When to end a run at a NaN, by what the ends have shown so far.
Cutoff cutoff_at_nan(const Trials& trials, const Criteria& criteria);

}  // namespace ulpgate::bisect

// From a search's runs to a finding for each metric.
#pragma once

#include "harness/bisect/early/horizon.h"
#include "harness/bisect/search.h"

namespace ulpgate::bisect {

class Assessor {
 public:
  Assessor(const Space& space, const Criteria& criteria) : space_(space), criteria_(criteria) {}

  /// `width` is the number of runs that can be made at once.
  std::vector<Finding> assess(const Trials& trials, std::size_t width);

 private:
  [[nodiscard]] std::optional<Trials> trials_for(Metric metric, Trials trials,
                                                 const std::vector<Finding>& earlier) const;
  [[nodiscard]] Finding read(Metric metric, const Trials& trials, std::size_t width) const;
  Finding read_early(Metric metric, const Trials& trials, std::size_t width);
  /// The nodes on the two sides of a suspect.
  [[nodiscard]] std::vector<Node> sides_of(const Suspect& suspect) const;
  [[nodiscard]] std::vector<Node> without_whole_runs(const Finding& early,
                                                     const Trials& whole) const;
  [[nodiscard]] bool holds_in_whole_runs(Finding& early, const Finding& whole) const;

  const Space& space_;
  const Criteria& criteria_;
  Horizons horizons_;
};

}  // namespace ulpgate::bisect

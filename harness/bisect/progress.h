// Tells the user how a search goes, a line at a time.
#pragma once

#include "harness/bisect/search.h"

namespace ulpgate::bisect {

class Progress {
 public:
  Progress(const Space& space, const Plan& plan, const Prober& prober)
      : space_(space), plan_(plan), prober_(prober), told_(prober.records().size()) {}

  /// What the runs since the last call have shown.
  void tell_results(const Outcome& outcome);
  /// `finding` is the one that the probes serve, if any does.
  void tell_probes(const std::vector<Node>& probes, const Finding* finding, const Cutoff& cutoff);

 private:
  [[nodiscard]] std::string why_more(const Finding& finding) const;
  [[nodiscard]] double seconds_left(const Finding& finding) const;

  const Space& space_;
  const Plan& plan_;
  const Prober& prober_;
  std::size_t told_;  ///< the prober's records
  std::set<Metric> regressed_;
  std::optional<Finding> last_;  ///< that the last probes served
};

/// "12 s, ended at step 40".
std::string cost_of(const Record& record);

}  // namespace ulpgate::bisect

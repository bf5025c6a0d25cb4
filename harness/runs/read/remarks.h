// The lines of a log that report no step, and which of them differ between runs.
#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "harness/runs/run.h"

namespace ulpgate::runs {

class RemarkCollector {
 public:
  /// Settings and versions come early, so only the first 20,000 lines are looked at.
  void read(std::string_view line);
  void finish(Run& run) { run.remarks = std::move(remarks_); }

 private:
  std::vector<Remark> remarks_;
  std::unordered_map<std::string, std::size_t> places_;  ///< by shape
  std::size_t lines_ = 0;
};

/// One side is empty for a line that the other run alone has.
struct Change {
  std::string baseline;
  std::string candidate;
};

/// What differs between baselines is no change. Versions and back ends come first.
std::vector<Change> changes_between(const std::vector<Run>& baselines, const Run& candidate);

}  // namespace ulpgate::runs

// A pull request's results, against its base branch's history.
#pragma once

#include "harness/history/alerts.h"

namespace ulpgate::history {

/// Adds `entries` to the history as one more night of `base`.
Timeline timeline_with(History& history, std::vector<Entry> entries, const std::string& base);

struct Proposal {
  std::vector<Alert> alerts;  ///< of what that night changes
  std::size_t compared = 0;   ///< its series that the base has too
  std::size_t fresh = 0;      ///< and the others
  Verdict verdict = Verdict::inconclusive;
};

/// Unless it `is_partial`, it must have all the series of the base's last night.
Proposal judge_last_night(const Timeline& timeline, bool is_partial);

}  // namespace ulpgate::history

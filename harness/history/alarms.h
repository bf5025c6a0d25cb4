// Watches a series night by night, for a level that differs from the one before.
#pragma once

#include <cstddef>
#include <optional>
#include <vector>

namespace ulpgate::history {

struct Alarm {
  std::size_t place = 0;  ///< of the first value after the change
  std::size_t raised = 0;
  bool is_rise = false;
  std::optional<std::size_t> passed{};  ///< the value that showed it to be an outlier
};

/// In values. Luck seldom makes a run better twice in a row, and a gain that is lost again is news.
constexpr std::size_t longest_outlier(bool is_worse) {
  return is_worse ? 2 : 1;
}

struct Alarms {
  std::vector<Alarm> all;  ///< without those that later values have taken back
  /// With each outlier drawn in to the level around it.
  std::vector<double> values;
};

/// `min_change` is in the values' own unit. `worse` is 1 if a rise is, and else -1. One false
/// worsening a month is shared among `series`.
Alarms watch(const std::vector<double>& values, double min_change, double worse,
             std::size_t series);

}  // namespace ulpgate::history

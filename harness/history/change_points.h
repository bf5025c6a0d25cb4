// Steps, drifts and outliers in a series. docs/nightly.md gives the method.
#pragma once

#include <cstddef>
#include <optional>
#include <vector>

namespace ulpgate::history {

/// Its places are among the values.
struct ChangePoint {
  std::size_t place = 0;  ///< of the first value after it
  double before = 0;
  double after = 0;
  // The first value after a step may well be any of these.
  std::size_t earliest = 0;
  std::size_t latest = 0;
  std::size_t raised = 0;       ///< the value that made it sure
  std::size_t last_raised = 0;  ///< of a drift, which is noticed again and again
  /// How much better a drift fits than a step, in variances of the noise, and where that lies.
  double drift_evidence = 0;
  std::size_t drift_first = 0;
  std::size_t drift_last = 0;
  /// Of an outlier: the value that was back at the old level, after one or two that were not.
  std::optional<std::size_t> passed{};
  double noise = 0;  ///< of one value, as a share of the level

  [[nodiscard]] bool is_drift() const { return drift_evidence > clear_evidence; }
  /// Whether three of the series' `size` values lie on each side of it.
  [[nodiscard]] bool is_lasting(std::size_t size) const {
    return !passed && place >= 3 && place + 3 <= size;
  }
  static constexpr double clear_evidence = 9;
};

struct Sensitivity {
  double min_share = 0;                 ///< of the level, for a change to count
  std::size_t series = 200;             ///< among which one false alarm a month is shared
  double worse = 1;                     ///< the sign of a change for the worse
  std::vector<std::size_t> accepted{};  ///< no drift reaches across these places
};

/// `values` are finite. Each change is raised from the values up to then alone, and is then placed
/// and sized from all of them.
std::vector<ChangePoint> change_points(const std::vector<double>& values,
                                       const Sensitivity& sensitivity);

}  // namespace ulpgate::history

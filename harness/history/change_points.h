// Lasting shifts in a series. docs/ci.md gives the method.
#pragma once

#include <cstddef>
#include <vector>

namespace ulpgate::history {

struct ChangePoint {
  std::size_t place = 0;  ///< of the first value after it
  double before = 0;      ///< the median
  double after = 0;
};

/// `values` are finite. A shift counts if it lasts for three values, and is at least `min_share`
/// of the level.
std::vector<ChangePoint> change_points(const std::vector<double>& values, double min_share);

/// How many of the last values lie far above those before them, if they are too few for a shift.
/// One alone may yet prove an outlier.
std::size_t length_of_jump(const std::vector<double>& values, double min_share);

}  // namespace ulpgate::history

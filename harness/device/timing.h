#pragma once

#include <cstddef>
#include <vector>

namespace ulpgate {

struct Timing {
  double seconds = 0;  ///< the median
  double error = 0;    ///< its standard error, as a share of it
  std::size_t samples = 0;
};

/// `seconds` is not empty.
Timing timing_of(std::vector<double> seconds);

}  // namespace ulpgate

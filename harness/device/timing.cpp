#include "harness/device/timing.h"

#include <algorithm>
#include <cmath>

namespace ulpgate {

Timing timing_of(std::vector<double> seconds) {
  std::ranges::sort(seconds);
  const std::size_t count = seconds.size();
  const double median = (seconds[(count - 1) / 2] + seconds[count / 2]) / 2;
  // From the quartiles, which ignore the stray launches that the median does.
  const double deviation = (seconds[count - 1 - count / 4] - seconds[count / 4]) / 1.349;
  return {median, 1.253 * deviation / median / std::sqrt(static_cast<double>(count)), count};
}

}  // namespace ulpgate

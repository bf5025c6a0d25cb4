#include "harness/verdict/budget/statistics.h"

#include <algorithm>
#include <boost/math/distributions/students_t.hpp>
#include <cmath>

namespace ulpgate {

double deviations_allowed(double comparisons) {
  const boost::math::students_t distribution(noise_replays);
  return quantile(complement(distribution, false_alarm_rate / comparisons / 2));
}

double rms_allowed(double count, double trace_of_square, double comparisons) {
  // Laurent and Massart's bound on a weighted chi-square. tr(C²) is at least the count, and its
  // excess bounds the largest eigenvalue.
  const double exponent = std::log(2 * comparisons / false_alarm_rate);
  const double trace = std::max(trace_of_square, count);
  const double largest_eigenvalue = 1 + std::sqrt(trace - count);
  return std::sqrt(1 + 2 * (std::sqrt(exponent * trace) + exponent * largest_eigenvalue) / count);
}

}  // namespace ulpgate

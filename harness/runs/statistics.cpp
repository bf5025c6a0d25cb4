#include "harness/runs/statistics.h"

#include <algorithm>
#include <boost/math/distributions/students_t.hpp>
#include <cmath>
#include <numbers>
#include <numeric>

namespace ulpgate::runs {

double mean(std::span<const double> values) {
  return values.empty()
             ? 0
             : std::reduce(values.begin(), values.end()) / static_cast<double>(values.size());
}

double deviation(std::span<const double> values) {
  const double centre = mean(values);
  double squares = 0;
  for (const double value : values) {
    squares += (value - centre) * (value - centre);
  }
  return values.size() < 2 ? 0 : std::sqrt(squares / static_cast<double>(values.size() - 1));
}

double median(std::vector<double> values) {
  std::erase_if(values, [](double value) { return std::isnan(value); });
  if (values.empty()) {
    return 0;
  }
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::ranges::nth_element(values, middle);
  return values.size() % 2 == 1 ? *middle
                                : (*middle + *std::max_element(values.begin(), middle)) / 2;
}

double dot(std::span<const double> first, std::span<const double> second) {
  return std::inner_product(first.begin(), first.end(), second.begin(), 0.0);
}

double trimmed_mean(std::vector<double> values) {
  std::ranges::sort(values);
  const std::size_t cut = (values.size() + 5) / 10;
  return mean(std::span(values).subspan(cut, values.size() - 2 * cut));
}

double scatter(std::span<const double> values) {
  constexpr double deviations_per_median = 1.4826;  // of a normal distribution
  std::vector<double> steps;
  for (std::size_t i = 1; i < values.size(); ++i) {
    steps.push_back(values[i] - values[i - 1]);
  }
  // With few steps the trend cannot be told from the scatter, and counts as scatter.
  const double trend = steps.size() < 8 ? 0 : median(steps);
  for (double& step : steps) {
    step = std::abs(step - trend);
  }
  return deviations_per_median * median(steps) / std::numbers::sqrt2;
}

double student_t(double degrees_of_freedom, double miss) {
  return quantile(complement(boost::math::students_t(std::max(degrees_of_freedom, 1.0)), miss / 2));
}

}  // namespace ulpgate::runs

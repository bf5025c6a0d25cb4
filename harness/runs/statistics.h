// Summaries of small samples. Each is 0 for a sample that is too small.
#pragma once

#include <span>
#include <vector>

namespace ulpgate::runs {

double mean(std::span<const double> values);
double deviation(std::span<const double> values);
double median(std::vector<double> values);

/// Of two series of one length.
double dot(std::span<const double> first, std::span<const double> second);
/// Without the lowest and the highest tenth, and at least one of each from five values on.
double trimmed_mean(std::vector<double> values);

/// The standard deviation of a series about its own course, from the steps between neighbours.
/// Neither a trend, a jump nor a spike moves it.
double scatter(std::span<const double> values);

/// Student's t for a two-sided interval that misses with probability `miss`.
double student_t(double degrees_of_freedom, double miss);

}  // namespace ulpgate::runs

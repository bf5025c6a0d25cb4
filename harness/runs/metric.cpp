#include "harness/runs/metric.h"

#include <re2/re2.h>

#include <algorithm>
#include <cmath>

#include "harness/runs/meaning.h"
#include "harness/runs/statistics.h"

namespace ulpgate::runs {

namespace {

/// Stalls count, but for the worst, which may be luck. Rates are averaged as times.
double mean_speed(std::vector<double> values, bool is_rate) {
  const bool inverts = is_rate && std::ranges::min(values) > 0;
  for (double& value : values) {
    value = inverts ? 1 / value : value;
  }
  if (values.size() > 4 && inverts == is_rate) {
    values.erase(std::ranges::max_element(values));
  }
  return inverts ? 1 / mean(values) : mean(values);
}

}  // namespace

Summary Goal::summary() const {
  static const RE2 speed(R"((?i)flops|mfu|bandwidth|latency|time|elapsed|/s(ec)?\b|per.sec)");
  static const RE2 memory("(?i)mem|peak|alloc|reserved|vram|rss");
  if (meaning_of(name).role >= Role::time || RE2::PartialMatch(name, speed)) {
    return Summary::usual;
  }
  return !is_higher_better && RE2::PartialMatch(name, memory) ? Summary::peak : Summary::last;
}

double Goal::figure_of(const Curve& curve) const {
  const Summary kind = summary();
  const std::size_t tenth = (curve.size() + 9) / 10;
  std::size_t first = kind == Summary::last ? curve.size() - tenth : 0;
  first = kind == Summary::usual && curve.size() > 4 ? tenth : first;
  std::vector<double> values;
  values.reserve(curve.size() - first);
  for (std::size_t place = first; place < curve.size(); ++place) {
    values.push_back(curve[place].value);
  }
  if (values.empty() || !std::isfinite(mean(values))) {
    return NAN;
  }
  if (kind == Summary::peak) {
    return std::ranges::max(values);
  }
  return kind == Summary::usual ? mean_speed(std::move(values), is_higher_better) : mean(values);
}

double Goal::worsening(double before, double after) const {
  const double unit = std::abs(before == 0 ? after : before);
  return unit == 0 ? 0 : (is_higher_better ? before - after : after - before) / unit;
}

double Goal::usual_min_change() const {
  return summary() == Summary::usual ? 0.02 : 0.005;
}

}  // namespace ulpgate::runs

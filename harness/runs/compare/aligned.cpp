#include "harness/runs/compare/aligned.h"

#include <algorithm>
#include <cmath>

namespace ulpgate::runs {

Aligned align(const std::vector<const Curve*>& baselines, const Curve& candidate) {
  Aligned aligned;
  aligned.baselines.resize(baselines.size());
  Values theirs(baselines.size());
  for (std::size_t place = 0; place < candidate.size(); ++place) {
    const Point point = candidate[place];
    std::ranges::transform(baselines, theirs.begin(),
                           [&](const Curve* curve) { return curve->at(point.step).value_or(NAN); });
    if (!std::isfinite(point.value) ||
        !std::ranges::all_of(theirs, [](double x) { return std::isfinite(x); })) {
      continue;
    }
    // From the differences, so that equal runs are exactly 0 apart.
    double gap = 0;
    for (std::size_t run = 0; run < theirs.size(); ++run) {
      aligned.baselines[run].push_back(theirs[run]);
      gap += (point.value - theirs[run]) / static_cast<double>(theirs.size());
    }
    aligned.steps.push_back(point.step);
    aligned.candidate.push_back(point.value);
    aligned.baseline.push_back(point.value - gap);
    aligned.gap.push_back(gap);
  }
  return aligned;
}

}  // namespace ulpgate::runs

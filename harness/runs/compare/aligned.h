// Several runs' curves on the steps that they share.
#pragma once

#include <span>
#include <vector>

#include "harness/runs/curve.h"

namespace ulpgate::runs {

using Values = std::vector<double>;

struct Aligned {
  std::vector<Step> steps;
  std::vector<Values> baselines;
  Values baseline;  ///< their mean
  Values candidate;
  Values gap;  ///< candidate - baseline

  [[nodiscard]] std::size_t size() const { return steps.size(); }
};

/// The steps at which every curve has a finite value.
Aligned align(const std::vector<const Curve*>& baselines, const Curve& candidate);

/// A stretch of the aligned steps.
struct Window {
  std::size_t first = 0;
  std::size_t last = 0;  ///< one past the end

  [[nodiscard]] std::size_t size() const { return last - first; }
  [[nodiscard]] std::span<const double> of(const Values& values) const {
    return std::span(values).subspan(first, size());
  }
};

}  // namespace ulpgate::runs

// Any logged number that the user names, such as peak memory or accuracy, as one figure for a run.
#pragma once

#include <cstdint>
#include <string>

#include "harness/runs/curve.h"

namespace ulpgate::runs {

/// How a run's values become one figure.
enum class Summary : std::uint8_t {
  peak,   ///< the largest, as of memory
  usual,  ///< the mean after warm-up, as of a speed
  last,   ///< the mean of the last tenth, as of accuracy
};

struct Goal {
  std::string name;
  bool is_higher_better = false;

  /// By the words of its name.
  [[nodiscard]] Summary summary() const;
  /// NaN if the curve is empty, or if a value that counts is not finite.
  [[nodiscard]] double figure_of(const Curve& curve) const;
  /// How much worse `after` is, as a share of `before`.
  [[nodiscard]] double worsening(double before, double after) const;
  /// The smallest worsening that counts, unless the user gives one.
  [[nodiscard]] double usual_min_change() const;
};

/// What luck is taken to move a figure by, where no repeated run shows it.
inline constexpr double usual_luck = 0.02;

}  // namespace ulpgate::runs

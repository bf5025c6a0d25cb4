// Ranks that share a log report each step several times, and a NaN may be on one of them alone.
#pragma once

#include <cmath>
#include <map>
#include <string_view>

#include "harness/runs/curve.h"

namespace ulpgate::runs {

/// For one series. Only a restart of the same rank replaces a value that is not finite.
class NanKeeper {
 public:
  /// The value to record. `source` is the line that gave it, which may name its rank.
  double kept(Step step, double value, std::string_view source) {
    return std::isfinite(value) && nans_.empty() ? value : merged(step, value, source);
  }

 private:
  struct Nan {
    double value;
    int rank;
  };
  double merged(Step step, double value, std::string_view source);

  std::map<Step, Nan> nans_;
  Step latest_ = 0;
};

}  // namespace ulpgate::runs

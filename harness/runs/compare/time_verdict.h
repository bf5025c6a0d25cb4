#pragma once

#include <string>
#include <vector>

#include "harness/runs/compare/aligned.h"
#include "harness/runs/run.h"

namespace ulpgate::runs {

/// From best to worst, but for the last.
enum class TimeOutcome : std::uint8_t { faster, same, inconclusive, slower, absent };

/// How much one machine has been measured to differ from one day to another.
inline constexpr double day_to_day = 0.07;

/// The candidate's time over the baseline's, with its 95% interval.
struct Ratio {
  std::string name;  ///< of a benchmark
  TimeOutcome outcome = TimeOutcome::inconclusive;
  double value = 1;
  double low = 0;
  double high = 0;
  bool is_count = false;
};

/// Which steps a ratio is of.
enum class Basis : std::uint8_t {
  usual_step,  ///< all but the fastest and slowest tenths
  all_steps,   ///< with the stalls
  last_steps,  ///< the last fifth
  whole_run,   ///< each run gives one figure, or too few to show their noise
};

struct TimeVerdict {
  TimeOutcome outcome = TimeOutcome::absent;
  /// Of benchmarks: the slowest row if any is slower, and else the geometric mean.
  std::optional<Ratio> ratio;
  std::vector<Ratio> rows;
  Aligned aligned;  ///< the step times, or 1 / throughput, after warm-up
  bool from_throughput = false;
  Basis basis = Basis::usual_step;
  std::string doubt;  ///< why it is inconclusive, if more steps would not help
};

TimeVerdict judge_time(const std::vector<Run>& baselines, const Run& candidate,
                       double min_slowdown);

}  // namespace ulpgate::runs

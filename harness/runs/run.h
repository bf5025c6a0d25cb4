// What a log says of one training run or benchmark.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "harness/base/file.h"
#include "harness/runs/curve.h"
#include "harness/runs/meaning.h"
#include "harness/runs/metric.h"

namespace ulpgate::runs {

struct Crash {
  std::string type;
  std::string message;
  std::string frame{};  ///< the innermost, as "file:line in function"
  std::vector<int> ranks{};
};

struct Benchmark {
  std::string name;
  double seconds = 0;
  double error = 0;  ///< the standard error of `seconds`, relative to it
  double samples = 1;
  bool is_count = false;  ///< `seconds` holds a count from the simulator, which is no time
};

/// A line that reports no step, without its times, paths and measurements.
struct Remark {
  std::string shape;  ///< the same without any number
  std::string text;
  bool varies = false;  ///< other lines of this shape have other numbers
};

struct Run {
  Path path;
  std::string format;
  std::string series;  ///< the column or tag that gave the loss, if the file has such
  Curve loss;
  Curve val_loss;
  Curve step_ms;
  Curve throughput;                  ///< in the log's own unit
  Curve metric;                      ///< a goal's. A run that is read for one has no other curve.
  std::string unit;                  ///< of `metric`, if it was converted to one
  bool counts_lines = false;         ///< the log gives no steps, so its lines are numbered
  std::optional<Step> lost_loss;     ///< the first step that ran and reported no loss
  std::optional<Step> nan_gradient;  ///< the first step that was taken with one
  double time_resolution_ms = 0;     ///< where the times are printed with few digits
  std::string unsure_time;           ///< why `step_ms` may be misread, if it may
  std::vector<Benchmark> benchmarks;
  std::map<std::string, std::string> failed_benchmarks;  ///< the error of each
  std::optional<Crash> crash;
  /// One that only a buffer's worth of steps follows. It is the cause if the run is short.
  std::optional<Crash> late_traceback;
  std::string unfinished;  ///< why the log's end is not the run's, if it says so
  std::string unreadable;  ///< which of its losses cannot be read, if any
  std::vector<Remark> remarks;
  std::vector<std::string> notes;

  [[nodiscard]] bool has_loss() const { return !loss.empty() || !val_loss.empty(); }
  [[nodiscard]] bool has_counts() const {
    return !benchmarks.empty() && benchmarks.front().is_count;
  }
  [[nodiscard]] bool has_time() const {
    return !step_ms.empty() || !throughput.empty() || !benchmarks.empty();
  }
  /// The curve that shows how far it got: its loss, or else its time.
  [[nodiscard]] const Curve& progress() const;
};

/// If updates `may_skip`, as under loss scaling, a NaN counts only when the norm never recovers.
void note_nan_gradient(const Curve& norms, bool may_skip, Run& run);

struct ReadOptions {
  std::string series;
  std::string loss_pattern;
  std::string time_pattern;
  std::map<std::string, Role, std::less<>> roles{};  ///< of series, as the user gives them
  std::optional<bool> is_higher_better{};  ///< if given, `series` is any number, and not the loss

  [[nodiscard]] std::optional<Goal> goal() const {
    return is_higher_better ? std::optional(Goal{series, *is_higher_better}) : std::nullopt;
  }
};

/// Reads a file, or a folder of TensorBoard's or MLflow's, in whatever format its content shows.
/// Throws an Error that names the file, and the flag that would help, if there is nothing to read.
Run read_run(const Path& path, const ReadOptions& options = {});

}  // namespace ulpgate::runs

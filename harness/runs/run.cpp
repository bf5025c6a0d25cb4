#include "harness/runs/run.h"

#include <algorithm>
#include <cmath>

#include "harness/base/error.h"
#include "harness/runs/read/json_logs.h"
#include "harness/runs/read/mlflow.h"
#include "harness/runs/read/tensorboard.h"
#include "harness/runs/read/text/text_log.h"
#include "harness/runs/secrets.h"

namespace ulpgate::runs {
namespace {

template <class Read>
Run from_columns(const char* format, const ReadOptions& options, Read read) {
  Columns columns(options);
  read(columns);
  Run run;
  run.format = format;
  columns.choose(run);
  return run;
}

Run read_file(const Path& path, const ReadOptions& options) {
  Source source(path);
  const std::string_view head = source.peek(longest_line);
  Run run;
  if (starts_event_file(head)) {
    run =
        from_columns("tensorboard", options, [&](Columns& into) { read_events(source, "", into); });
  } else if (starts_mlflow_metric(head)) {
    run = from_columns("mlflow", options,
                       [&](Columns& into) { read_mlflow_metric(source, path.filename(), into); });
  } else if (head.starts_with("SQLite format 3")) {
    run = from_columns("mlflow", options, [&](Columns& into) { read_mlflow_database(path, into); });
  } else if (starts_json_document(head) && options.loss_pattern.empty()) {
    const std::string_view text = source.peek(largest_json + 1);
    if (text.size() > largest_json) {
      throw Error("it is JSON beyond the limit of 256 MiB. JSON Lines have no such limit.");
    }
    run = read_json_document(text, options);
  } else if (head.starts_with("PK\x03\x04")) {
    throw Error("it is a zip archive or a workbook. Unpack it, or save it as CSV.");
  } else {
    run = read_text_log(source, options);
  }
  if (source.is_cut()) {
    run.unfinished = "its gzip data is cut short";
  }
  return run;
}

Run read_folder(const Path& folder, const ReadOptions& options) {
  if (const std::vector<Path> stores = mlflow_metric_folders(folder); !stores.empty()) {
    return from_columns("mlflow", options,
                        [&](Columns& into) { read_mlflow_folders(stores, into); });
  }
  return from_columns("tensorboard", options,
                      [&](Columns& into) { read_event_folder(folder, into); });
}

/// The readers have taken the goal's series for the loss.
Run with_metric_alone(Run read, const std::string& name) {
  Run run;
  run.format = read.format;
  run.series = name;
  run.unit = read.unit;
  run.metric = std::move(read.loss);
  run.counts_lines = read.counts_lines;
  run.crash = read.crash;
  run.late_traceback = read.late_traceback;
  run.unfinished = read.unfinished;
  run.unreadable = read.unreadable;
  run.remarks = std::move(read.remarks);
  if (const auto row = std::ranges::find(read.benchmarks, name, &Benchmark::name);
      run.metric.empty() && row != read.benchmarks.end()) {
    run.metric.set(1, row->seconds);
  }
  if (run.metric.empty() && !run.crash) {
    throw Error("it has no number named '" + name +
                "'. Give --series the name as the log spells it.");
  }
  return run;
}

}  // namespace

const Curve& Run::progress() const {
  for (const Curve* curve : {&metric, &loss, &val_loss, &step_ms}) {
    if (!curve->empty()) {
      return *curve;
    }
  }
  return throughput;
}

void note_nan_gradient(const Curve& norms, bool may_skip, Run& run) {
  constexpr std::size_t max_skipped = 2;
  std::size_t first = norms.size();
  for (std::size_t place = norms.size(); place-- > 0;) {
    if (std::isnan(norms[place].value)) {
      first = place;
    } else if (may_skip && std::isfinite(norms[place].value)) {
      break;
    }
  }
  if (first + (may_skip ? max_skipped : 0) < norms.size()) {
    run.nan_gradient = std::min(run.nan_gradient.value_or(norms[first].step), norms[first].step);
  }
}

Run read_run(const Path& path, const ReadOptions& options) {
  try {
    std::error_code ignored;
    Run run = std::filesystem::is_directory(path, ignored) ? read_folder(path, options)
                                                           : read_file(path, options);
    if (options.goal()) {
      run = with_metric_alone(std::move(run), options.series);
    } else if (!run.has_loss() && !run.has_time() && !run.crash && run.failed_benchmarks.empty()) {
      throw Error(
          "it is " + run.format +
          ", but holds no loss or time. If its loss has another name, give that with --series.");
    }
    run.path = path;
    return run;
  } catch (const Error& error) {
    throw Error(path.string() + ": " + redacted(error.what()));
  }
}

}  // namespace ulpgate::runs

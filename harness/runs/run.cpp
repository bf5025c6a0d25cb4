#include "harness/runs/run.h"

#include "harness/base/error.h"
#include "harness/runs/json_logs.h"
#include "harness/runs/tensorboard.h"
#include "harness/runs/text_log.h"

namespace ulpgate::runs {
namespace {

Run from_events(Columns& columns) {
  Run run;
  run.format = "tensorboard";
  columns.choose(run);
  return run;
}

Run read_file(const Path& path, const ReadOptions& options) {
  Source source(path);
  const std::string_view head = source.peek(longest_line);
  Run run;
  if (starts_event_file(head)) {
    Columns columns(options.series);
    read_events(source, "", columns);
    run = from_events(columns);
  } else if (starts_json_document(head) && options.loss_pattern.empty()) {
    const std::string_view text = source.peek(largest_json + 1);
    if (text.size() > largest_json) {
      throw Error("it is JSON beyond the limit of 256 MiB. JSON Lines have no such limit.");
    }
    run = read_json_document(text, options.series);
  } else if (head.starts_with("PK\x03\x04")) {
    throw Error("it is a zip archive or a workbook. Unpack it, or save it as CSV.");
  } else {
    run = read_text_log(source, options);
  }
  if (source.is_cut()) {
    run.notes.emplace_back("Its gzip data is cut short, so its end is missing.");
  }
  return run;
}

}  // namespace

Run read_run(const Path& path, const ReadOptions& options) {
  try {
    Run run;
    if (std::error_code ignored; std::filesystem::is_directory(path, ignored)) {
      Columns columns(options.series);
      read_event_folder(path, columns);
      run = from_events(columns);
    } else {
      run = read_file(path, options);
    }
    if (!run.has_loss() && !run.has_time() && !run.crash) {
      throw Error(
          "it is " + run.format +
          ", but holds no loss or time. If its loss has another name, give that with --series.");
    }
    run.path = path;
    return run;
  } catch (const Error& error) {
    throw Error(path.string() + ": " + error.what());
  }
}

}  // namespace ulpgate::runs

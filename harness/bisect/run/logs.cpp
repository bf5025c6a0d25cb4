#include "harness/bisect/run/logs.h"

#include <algorithm>
#include <utility>

#include "harness/base/error.h"
#include "harness/base/strings.h"
#include "harness/base/text.h"
#include "harness/runs/read/json_logs.h"
#include "harness/runs/read/remarks.h"
#include "harness/runs/read/source.h"
#include "harness/runs/secrets.h"

namespace ulpgate::bisect {
namespace {

namespace fs = std::filesystem;

std::string tail_of(const Path& file) {
  if (!fs::exists(file)) {
    return "";
  }
  return runs::redacted(last_lines(view_of(map_file(file)), 5));
}

/// A benchmark's report, after the progress that it printed on its standard error.
std::optional<runs::Run> read_closing_report(const Path& file) {
  const MappedFile mapped = map_file(file);
  const std::string_view text = view_of(mapped);
  const std::size_t start = text.find("\n{");
  if (start == std::string_view::npos || text.size() - start > runs::largest_json) {
    return std::nullopt;
  }
  try {
    runs::Run run = runs::read_json_document(text.substr(start), {});
    return run.benchmarks.empty() ? std::nullopt : std::optional(std::move(run));
  } catch (const Error&) {
    return std::nullopt;
  }
}

/// One line such as "final loss 2.31" is no training log, but it is enough to bisect by.
runs::Run read_lone_loss(const Path& file) {
  try {
    return runs::read_run(
        file, {"", R"((?i)(?:\b|_)loss["']?[ =:]+(-?\d+\.\d+(?:e[-+]?\d+)?|nan\b|inf\b))", ""});
  } catch (const Error&) {
    return {};
  }
}

/// Whatever is printed can show what changed, and a crash, even if it is no training log.
runs::Run read_output(const Path& file, const runs::ReadOptions& options, std::string& unread) {
  if (std::optional<runs::Run> report = options.goal() ? std::nullopt : read_closing_report(file)) {
    return *std::move(report);
  }
  try {
    return runs::read_run(file, options);
  } catch (const Error& error) {
    unread = error.what();
  }
  runs::Run run =
      options.loss_pattern.empty() && !options.goal() ? read_lone_loss(file) : runs::Run();
  unread = run.has_loss() ? "" : unread;
  runs::RemarkCollector remarks;
  runs::Source(file).for_each_line(
      [&](std::string_view line, std::int64_t, bool) { remarks.read(line); });
  remarks.finish(run);
  return run;
}

}  // namespace

Record read_record(const Path& probe, const runs::ReadOptions& options) {
  const Job job = read_job(probe);
  const JobResult result = read_result(probe);
  Record record{job.subject,    result.status,   result.ending, result.seconds, result.machine,
                job.invocation, job.has_company, probe,         job.remark};
  record.cut = result.cut;
  record.build_seconds = result.build_seconds;
  record.last_words = tail_of(probe / (record.has_run() ? run_log : build_log));
  if (!record.has_run()) {
    return record;
  }
  record.run = read_output(probe / run_log, options, record.unread);
  if (!record.run.crash && record.ending.code != 0) {
    record.run.crash = record.run.late_traceback;
  }
  if (!job.log.empty()) {
    runs::Run printed = std::exchange(record.run, {});
    try {
      record.run = runs::read_run(probe / kept_log, options);
    } catch (const Error& error) {
      record.unread =
          fs::exists(probe / kept_log) ? error.what() : "it did not write " + job.log.string();
    }
    record.run.crash = record.run.crash ? record.run.crash : printed.crash;
    std::ranges::move(printed.remarks, std::back_inserter(record.run.remarks));
  }
  if (record.cut != Cut::none) {
    record.run.crash.reset();  // a dying run's complaint is of our making
  }
  return record;
}

}  // namespace ulpgate::bisect

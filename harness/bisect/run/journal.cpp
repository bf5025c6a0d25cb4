#include "harness/bisect/run/journal.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "harness/base/error.h"
#include "harness/base/format_version.h"
#include "harness/base/strings.h"
#include "harness/base/text.h"
#include "harness/runs/read/json_logs.h"
#include "harness/runs/read/remarks.h"
#include "harness/runs/read/source.h"
#include "harness/runs/secrets.h"

namespace ulpgate::bisect {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::ordered_json;

constexpr const char* head_file = "journal.json";
constexpr const char* format_name = "ulpgate bisect journal";

struct Head {
  std::string identity;
  int invocations = 0;
};

Head read_head(const Path& file) {
  try {
    const Json head = Json::parse(read_text(file));
    if (head.at("format") != format_name) {
      throw Error(file.string() + " is not a bisect journal. Name another folder with --journal.");
    }
    if (const int version = head.at("version").get<int>(); version > journal_version) {
      throw unknown_version(file, std::to_string(version), journal_version);
    }
    return {head.at("identity").get<std::string>(), head.at("sittings").get<int>()};
  } catch (const Json::exception& error) {
    throw Error(fmt::format("{} is damaged: {}. Name another folder with --journal.", file.string(),
                            error.what()));
  }
}

std::size_t number_of(const Path& probe) {
  const std::string name = probe.filename();
  const bool is_number =
      name.size() < 10 && name.find_first_not_of("0123456789") == std::string::npos;
  return is_number ? std::stoul(name) : 0;
}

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
  if (std::optional<runs::Run> report = read_closing_report(file)) {
    return *std::move(report);
  }
  try {
    return runs::read_run(file, options);
  } catch (const Error& error) {
    unread = error.what();
  }
  runs::Run run = options.loss_pattern.empty() ? read_lone_loss(file) : runs::Run();
  unread = run.has_loss() ? "" : unread;
  runs::RemarkCollector remarks;
  runs::Source(file).for_each_line(
      [&](std::string_view line, std::int64_t, bool) { remarks.read(line); });
  remarks.finish(run);
  return run;
}

}  // namespace

Journal::Journal(const Path& folder, const std::string& identity, bool start_afresh)
    : folder_(fs::absolute(folder).lexically_normal()) {
  const Path file = folder_ / head_file;
  std::error_code code;
  if (fs::create_directories(folder_, code); code) {
    throw system_error("cannot make the journal " + folder_.string() + " (see --journal)",
                       code.value());
  }
  // Another bisection that has just begun there has made its lock, and perhaps a part of its head.
  const auto is_foreign = [](const fs::directory_entry& entry) {
    return entry.path().filename() != "lock" &&
           !contains(entry.path().filename().native(), head_file);
  };
  if (std::any_of(fs::directory_iterator(folder_), {}, is_foreign) && !fs::exists(file)) {
    throw Error(folder_.string() + " holds other files. --journal takes a new or an empty folder.");
  }
  std::optional<Descriptor> lock = try_lock(folder_ / "lock");
  if (!lock) {
    throw Error("another bisection is using the journal " + folder_.string() +
                ". Wait for it or stop it, or name another folder with --journal.");
  }
  lock_ = std::move(*lock);
  const Head head = fs::exists(file) ? read_head(file) : Head{identity};
  if (start_afresh) {
    std::ranges::for_each(probes(), [](const Path& probe) { fs::remove_all(probe); });
    fs::remove_all(folder_ / traces_folder);
  } else if (head.identity != identity) {
    throw Error(folder_.string() +
                " is the journal of a bisection with other ends or commands. Name another folder "
                "with --journal, or discard its runs with --fresh.");
  }
  invocation_ = head.invocations + 1;
  const Json written = {{"format", format_name},
                        {"version", journal_version},
                        {"identity", identity},
                        {"sittings", invocation_}};
  write_atomically(file, written.dump(2) + "\n");
  if (const std::vector<Path> all = probes(); !all.empty()) {
    last_number_ = number_of(all.back());
  }
}

std::vector<Path> Journal::probes() const {
  std::vector<Path> found;
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder_ / "runs", ignored)) {
    if (number_of(entry.path()) > 0) {
      found.push_back(entry.path());
    }
  }
  std::ranges::sort(found, {}, number_of);
  return found;
}

Path Journal::new_probe() {
  return folder_ / "runs" / fmt::format("{:04}", ++last_number_);
}

void Journal::set_aside(const Path& probe) {
  std::error_code ignored;
  fs::rename(probe / result_file, probe / "result.void", ignored);
}

Record read_record(const Path& probe, const runs::ReadOptions& options) {
  const Job job = read_job(probe);
  const JobResult result = read_result(probe);
  Record record{job.subject,    result.status,   result.ending, result.seconds, result.machine,
                job.invocation, job.has_company, probe,         job.remark};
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
  return record;
}

}  // namespace ulpgate::bisect

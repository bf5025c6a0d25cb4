#include "harness/history/entry.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "harness/base/error.h"
#include "harness/base/hash.h"
#include "harness/base/json_text.h"
#include "harness/base/strings.h"
#include "harness/base/text.h"
#include "harness/history/junit.h"
#include "harness/results/report_json.h"
#include "harness/runs/read/json_logs.h"
#include "harness/runs/read/source.h"
#include "harness/runs/secrets.h"
#include "harness/runs/statistics.h"

namespace ulpgate::history {
namespace {

using Json = nlohmann::ordered_json;

Key key_of(const Subject& subject, const std::string& metric, const std::string& name = "") {
  return {subject.kernel.empty() ? subject.op : subject.kernel,
          subject.dtype,
          subject.device,
          subject.arch,
          metric,
          name};
}

std::string command_for(const std::string& command, const std::string& source, const Subject& on) {
  return source.empty() ? ""
                        : fmt::format("ulpgate {} --kernel {} --dtype {} --device {} --arch {}",
                                      command, shell_quoted(source), shell_quoted(on.dtype),
                                      shell_quoted(on.device), shell_quoted(on.arch));
}

Sample sample_of(const CaseRecord& record, const std::string& command) {
  const bool is_golden = command.starts_with("golden") && command != "golden record";
  const Figures& figures = record.figures;
  const bool has_passed = record.verdict == Verdict::pass;
  const auto& histogram = figures.accuracy.histogram;
  return {key_of(record.subject, is_golden ? "golden" : "error"),
          is_golden ? static_cast<double>(figures.moved) : figures.budget_used,
          record.known_failure.empty() ? std::string(name_of(record.verdict)) : "known",
          has_passed ? fmt::format("{}: passes, and is at most {:g} ULP off", record.name,
                                   figures.accuracy.max_ulp)
                     : record.name + ": " + record.message,
          std::ranges::max(histogram) > 0 ? fmt::to_string(fmt::join(histogram, ",")) : "",
          command_for(is_golden ? "golden verify" : "check", record.source, record.subject)};
}

void add_benchmark(const BenchmarkRecord& record, std::vector<Sample>& samples) {
  const auto size = [](const auto& each) { return fmt::format("{}={}", each.first, each.second); };
  const std::string name = record.case_name + " " + join(record.shape, size, " ");
  const std::string command = fmt::format(
      "{} --case {} --shape {} --quick --json", command_for("bench", record.source, record.subject),
      shell_quoted(record.case_name), shell_quoted(join(record.shape, size, ",")));
  if (record.counts.empty()) {
    samples.push_back(
        {.key = key_of(record.subject, "time", name), .value = record.seconds, .command = command});
  }
  for (const auto& [what, count] : record.counts) {
    if (what == "instructions" || what == "loads") {
      samples.push_back({.key = key_of(record.subject, "count", fmt::format("{}: {}", name, what)),
                         .value = static_cast<double>(count),
                         .command = command});
    }
  }
}

/// What the report leaves unchecked, and which shard it is.
void add_coverage(const Report& report, std::vector<Sample>& samples) {
  const Subject& first = report.cases.front().subject;
  const std::string name = fmt::format("{} on {} {}", report.command, first.device, first.arch);
  if (const Shard& shard = report.shard; shard.count > 1) {
    samples.push_back(
        {.key = {.kernel = shard.plan, .dtype = std::to_string(shard.number), .metric = "shard"},
         .value = static_cast<double>(shard.count),
         .detail = name});
  }
  const auto is_undecided = [](const Sample& each) { return each.verdict == "inconclusive"; };
  if (report.verdict() == Verdict::inconclusive && std::ranges::none_of(samples, is_undecided)) {
    samples.push_back({{.metric = "coverage", .name = name},
                       0,
                       "inconclusive",
                       "Not checked: " + join(report.coverage.unchecked, &Omission::what)});
  }
}

std::vector<Sample> samples_of_report(const Report& report) {
  if (report.cases.empty()) {
    throw Error("it holds no results of check, judge, golden or bench");
  }
  std::vector<Sample> samples;
  // These run other cases than `check` does, whose errors would look like a change.
  const bool has_other_cases = report.command == "bench" || report.command == "golden record";
  for (const CaseRecord& record : report.cases) {
    if (!has_other_cases || record.verdict != Verdict::pass) {
      samples.push_back(sample_of(record, report.command));
    }
  }
  for (const BenchmarkRecord& record : report.benchmarks) {
    add_benchmark(record, samples);
  }
  add_coverage(report, samples);
  return merged(std::move(samples));
}

/// From `share` of the way through.
std::vector<double> tail_of(const runs::Curve& curve, double share) {
  std::vector<double> values;
  for (auto place = static_cast<std::size_t>(share * static_cast<double>(curve.size()));
       place < curve.size(); ++place) {
    values.push_back(curve[place].value);
  }
  return values;
}

/// The usual step's, unless stalls that come more than once add much to it.
double time_of_step(std::vector<double> times) {
  const double usual = runs::trimmed_mean(times);
  std::ranges::sort(times);
  const double all = runs::mean(std::span(times).first(times.size() - (times.size() > 1 ? 1 : 0)));
  return all > 1.02 * usual ? all : usual;
}

std::vector<Sample> samples_of_run(const runs::Run& run, const std::string& name) {
  std::vector<Sample> samples = {{{.metric = "run", .name = name}}};
  if (run.has_loss()) {
    samples.push_back({{.metric = "loss", .name = name},
                       runs::mean(tail_of(run.loss.empty() ? run.val_loss : run.loss, 0.9))});
  }
  if (run.crash || !std::isfinite(samples.back().value) || run.lost_loss || run.nan_gradient) {
    // The numbers of a broken run would look like a change in those of sound ones.
    return {{samples.front().key, 0, "fail",
             run.crash ? run.crash->type + ": " + run.crash->message
                       : "its loss or gradient is not finite"}};
  }
  if (!run.unfinished.empty()) {
    return {{samples.front().key, 0, "inconclusive", "it did not finish: " + run.unfinished}};
  }
  if (const std::vector<double> losses = tail_of(run.loss, 0); !std::isfinite(runs::mean(losses))) {
    return {{samples.front().key, 0, "inconclusive", "its loss is not finite at some steps"}};
  }
  samples.front().value =
      run.progress().empty() ? 0 : static_cast<double>(run.progress().back().step);
  if (!run.loss.empty() && !run.val_loss.empty()) {
    const double loss = runs::mean(tail_of(run.val_loss, 0.9));
    samples.push_back({{.metric = "loss", .name = name + ", on validation"},
                       loss,
                       std::isfinite(loss) ? "pass" : "fail"});
  }
  for (const auto& [row, error] : run.failed_benchmarks) {
    samples.push_back(
        {{.metric = "time", .name = fmt::format("{}: {}", name, row)}, NAN, "fail", error});
  }
  if (!run.step_ms.empty()) {
    samples.push_back(
        {{.metric = "time", .name = name}, time_of_step(tail_of(run.step_ms, 0.1)) / 1000});
  } else if (!run.throughput.empty()) {
    std::vector<double> times = tail_of(run.throughput, 0.1);
    std::erase_if(times, [](double rate) { return !(rate > 0); });
    std::ranges::transform(times, times.begin(), [](double rate) { return 1 / rate; });
    samples.push_back(
        {{.metric = "time", .name = name + ", for each unit of throughput"}, time_of_step(times)});
  }
  for (const runs::Benchmark& row : run.benchmarks) {
    samples.push_back({{.metric = "time", .name = name + ": " + row.name}, row.seconds});
  }
  return samples;
}

/// Each point is the mean of a stretch, so that two nights' curves differ by more than their
/// batches.
std::string curve_of(const runs::Run& run) {
  constexpr std::size_t most = 100;
  const std::vector<runs::Point> points = (run.loss.empty() ? run.val_loss : run.loss).points();
  std::vector<std::string> pairs;
  for (std::size_t first = 0, stretch = (points.size() + most - 1) / most; first < points.size();
       first += stretch) {
    const std::size_t last = std::min(first + stretch, points.size());
    double sum = 0;
    for (const runs::Point& point : std::span(points).subspan(first, last - first)) {
      sum += point.value / static_cast<double>(last - first);
    }
    pairs.push_back(fmt::format("[{},{}]", points[last - 1].step,
                                std::isfinite(sum) ? fmt::format("{:.5g}", sum) : "null"));
  }
  return pairs.empty() ? "" : "[" + join(pairs, {}, ",") + "]";
}

/// With the goal's number beside whatever else the log has.
void read_log(const Path& path, const std::string& name, const runs::ReadOptions& options,
              Entry& entry) {
  runs::Run run = runs::read_run(path, options);
  const std::optional<runs::Goal> goal = options.goal();
  const double value = goal ? goal->figure_of(run.metric) : 0;
  try {
    run = goal ? runs::read_run(path, {"", "", options.time_pattern, options.roles}) : run;
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): it has no loss or time.
  }
  entry.samples = samples_of_run(run, name);
  entry.curve = curve_of(run);
  if (goal && entry.samples.front().verdict == "pass") {
    entry.samples.push_back(
        {{.metric = goal->is_higher_better ? "score" : "cost", .name = name + ": " + goal->name},
         value,
         std::isfinite(value) ? "pass" : "fail"});
  }
}

Json report_in(const Path& path) {
  try {
    if (!std::filesystem::is_regular_file(path)) {
      return {};
    }
    runs::Source source(path);
    if (const std::string_view head = source.peek(runs::longest_line);
        !runs::starts_json_document(head) || !contains(head, "\"schema\"")) {
      return {};
    }
    return parse_json<Json>(source.peek(runs::largest_json), /*may_throw=*/false);
  } catch (const Error& error) {
    throw Error(path.string() + ": " + error.what());
  }
}

}  // namespace

std::string Key::text() const {
  return fmt::format("{}\n{}\n{}\n{}\n{}\n{}\n{}", kernel, dtype, device, arch, metric, name,
                     machine);
}

std::vector<Sample> merged(std::vector<Sample> samples) {
  const auto rank = [](const Sample& sample) {
    return std::pair(severity_of(sample.verdict), sample.value);
  };
  std::map<Key, Sample> all;
  for (Sample& sample : samples) {
    const auto [known, is_new] = all.try_emplace(sample.key, sample);
    Sample& kept = known->second;
    if (is_new) {
      continue;
    }
    const bool is_worst_case = sample.key.metric == "error" || sample.key.metric == "golden";
    const double value = sample.key.metric == "golden" ? kept.value + sample.value
                                                       : std::max(kept.value, sample.value);
    std::vector<std::int64_t> counts = counts_in(kept.histogram);
    const std::vector<std::int64_t> more = counts_in(sample.histogram);
    counts.resize(std::max(counts.size(), more.size()));
    std::ranges::transform(more, counts, counts.begin(), std::plus());
    if (rank(sample) > rank(kept)) {
      kept = std::move(sample);
    }
    kept.value = is_worst_case ? value : kept.value;
    kept.histogram = fmt::to_string(fmt::join(counts, ","));
  }
  samples.clear();
  for (auto& [key, sample] : all) {
    samples.push_back(std::move(sample));
  }
  return samples;
}

std::vector<std::int64_t> counts_in(const std::string& histogram) {
  std::vector<std::int64_t> counts;
  for (const std::string& count :
       histogram.empty() ? std::vector<std::string>() : split(histogram, ',')) {
    counts.push_back(std::strtoll(count.c_str(), nullptr, 10));
  }
  return counts;
}

int severity_of(const std::string& verdict) {
  static const std::map<std::string, int> ranks = {{"pass", 0}, {"known", 1}, {"inconclusive", 2}};
  return ranks.contains(verdict) ? ranks.at(verdict) : 3;
}

Entry read_entry(const Path& path, const std::string& name, const runs::ReadOptions& options) {
  Entry entry{whole_path(path)};
  if (const Json report = report_in(path);
      report.contains("schema") && report.contains("verdict")) {
    try {
      const Report read = read_report(report);
      entry.samples = samples_of_report(read);
      entry.machine =
          read.devices.size() == 1 && !read.benchmarks.empty() ? read.devices.front().gpu : "";
      entry.hash = hash_of(nlohmann::json(report).dump());  // with its keys sorted
    } catch (const std::exception& error) {
      throw Error(path.string() + ": " + error.what());
    }
    return entry;
  }
  if (std::optional<std::vector<Sample>> tests = samples_of_junit(path, name)) {
    entry.samples = *std::move(tests);
  } else {
    read_log(path, name, options, entry);
  }
  entry.hash = hash_of(join(entry.samples, [](const Sample& each) {
    return fmt::format("{} {} {} {}", each.key.metric, each.key.name,
                       each.key.metric == "run" ? 0 : each.value,
                       each.key.metric == "test" ? each.verdict : each.detail);
  }));
  return entry;
}

Entry unread_entry(const Path& path, const std::string& name, const std::string& why) {
  return {.file = whole_path(path),
          .hash = hash_of(name + " " + why),
          .samples = {{{.metric = "run", .name = name}, 0, "inconclusive", why}}};
}

void redact(Entry& entry) {
  for (std::string* text : {&entry.subject, &entry.build, &entry.run, &entry.url}) {
    *text = runs::redacted(*text);
  }
  for (Sample& sample : entry.samples) {
    if (sample.verdict != "pass") {
      sample.detail = runs::redacted(sample.detail);
    }
  }
}

}  // namespace ulpgate::history

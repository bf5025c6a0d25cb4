#include "harness/history/entry.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "harness/base/error.h"
#include "harness/base/hash.h"
#include "harness/base/json_text.h"
#include "harness/base/strings.h"
#include "harness/base/text.h"
#include "harness/runs/read/json_logs.h"
#include "harness/runs/secrets.h"
#include "harness/runs/read/source.h"
#include "harness/runs/statistics.h"

namespace ulpgate::history {
namespace {

using Json = nlohmann::json;

std::string text_at(const Json& object, const char* key) {
  return object.contains(key) && object[key].is_string() ? object[key].get<std::string>() : "";
}

double number_of(const Json& value) {
  return value.is_number() ? value.get<double>()
                           : std::strtod(value.get<std::string>().c_str(), nullptr);
}

Key key_of(const Json& row, const std::string& metric, const std::string& name = "") {
  const std::string kernel = text_at(row, "kernel");
  return {kernel.empty() ? text_at(row, "op") : kernel,
          text_at(row, "dtype"),
          text_at(row, "device"),
          text_at(row, "arch"),
          metric,
          name};
}

std::string command_for(const Json& row, const std::string& command) {
  if (text_at(row, "source").empty()) {
    return "";
  }
  return fmt::format("ulpgate {} --kernel {} --dtype {} --device {} --arch {}", command,
                     shell_quoted(text_at(row, "source")), shell_quoted(text_at(row, "dtype")),
                     shell_quoted(text_at(row, "device")), shell_quoted(text_at(row, "arch")));
}

Sample sample_of_case(const Json& row, const std::string& command) {
  const bool is_golden = command.starts_with("golden") && command != "golden record";
  Sample sample{key_of(row, is_golden ? "golden" : "error")};
  sample.value = is_golden ? row.value("golden", Json::object()).value("moved", 0.0)
                           : number_of(row.at("budget_used"));
  sample.verdict =
      text_at(row, "known_failure").empty() ? row.at("verdict").get<std::string>() : "known";
  const std::string message = text_at(row, "message");
  sample.detail = fmt::format(
      "{}: {}", text_at(row, "case"),
      sample.verdict != "pass"
          ? message
          : fmt::format("{:.0f}% of the budget, and at most {:g} ULP",
                        100 * number_of(row.at("budget_used")), number_of(row.at("max_ulp"))));
  sample.histogram = join(
      row.value("ulp_histogram", Json::array()),
      [](const Json& count) { return std::to_string(count.get<std::int64_t>()); }, ",");
  sample.command = command_for(row, is_golden ? "golden verify" : "check");
  return sample;
}

void add_benchmarks(const Json& rows, std::vector<Sample>& samples) {
  for (const Json& row : rows) {
    std::vector<std::string> sizes;
    for (const auto& [name, size] : row.at("shape").items()) {
      sizes.push_back(name + "=" + size.dump());
    }
    const std::string name = text_at(row, "case") + " " + join(sizes, {}, " ");
    const std::string command =
        fmt::format("{} --case {} --shape {} --quick --json", command_for(row, "bench"),
                    shell_quoted(text_at(row, "case")), shell_quoted(join(sizes, {}, ",")));
    if (row.contains("seconds")) {
      samples.push_back({.key = key_of(row, "time", name),
                         .value = number_of(row["seconds"]),
                         .command = command});
    }
    for (const char* what : {"instructions", "loads"}) {
      if (row.contains("counts")) {
        samples.push_back({.key = key_of(row, "count", name + ": " + what),
                           .value = number_of(row["counts"].at(what)),
                           .command = command});
      }
    }
  }
}

/// What the report leaves unchecked, and which shard it is.
void add_coverage(const Json& report, std::vector<Sample>& samples) {
  const Json& first = report["cases"].front();
  const std::string name = fmt::format("{} on {} {}", text_at(report, "command"),
                                       text_at(first, "device"), text_at(first, "arch"));
  const Json shard = report.value("shard", Json::object());
  if (shard.value("count", 1) > 1) {
    samples.push_back({.key = {.kernel = text_at(shard, "plan"),
                               .dtype = shard.at("number").dump(),
                               .metric = "shard"},
                       .value = shard["count"],
                       .detail = name});
  }
  const auto is_undecided = [](const Sample& each) { return each.verdict == "inconclusive"; };
  if (report["verdict"] == "inconclusive" && std::ranges::none_of(samples, is_undecided)) {
    const Json gaps = report.value("coverage", Json::object()).value("not_checked", Json::array());
    samples.push_back(
        {{.metric = "coverage", .name = name},
         0,
         "inconclusive",
         "Not checked: " + join(gaps, [](const Json& each) { return text_at(each, "what"); })});
  }
}

std::vector<Sample> samples_of_report(const Json& report) {
  if (report.at("schema") != 1 || !report.contains("cases") || report["cases"].empty()) {
    throw Error(
        "it holds no results of check, judge, golden or bench that this ulpgate can read. " +
        text_at(report, "message"));
  }
  const std::string command = text_at(report, "command");
  std::vector<Sample> samples;
  for (const Json& row : report["cases"]) {
    // These run other cases than `check` does, whose errors would look like a change.
    if ((command != "bench" && command != "golden record") || row.at("verdict") != "pass") {
      samples.push_back(sample_of_case(row, command));
    }
  }
  add_benchmarks(report.value("benchmarks", Json::array()), samples);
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
    kept.histogram = join(counts, [](std::int64_t count) { return std::to_string(count); }, ",");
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
      entry.samples = samples_of_report(report);
      entry.hash = hash_of(report.dump());
    } catch (const std::exception& error) {
      throw Error(path.string() + ": " + error.what());
    }
    return entry;
  }
  entry.samples = samples_of_run(runs::read_run(path, options), name);
  entry.hash = hash_of(join(entry.samples, [](const Sample& each) {
    return fmt::format("{} {} {} {}", each.key.metric, each.key.name,
                       each.key.metric == "run" ? 0 : each.value, each.detail);
  }));
  return entry;
}

Entry unread_entry(const Path& path, const std::string& name, const std::string& why) {
  return {.file = whole_path(path),
          .hash = hash_of(name + " " + why),
          .samples = {{{.metric = "run", .name = name}, 0, "inconclusive", why}}};
}

void redact(Entry& entry) {
  for (std::string* text : {&entry.subject, &entry.build, &entry.run}) {
    *text = runs::redacted(*text);
  }
  for (Sample& sample : entry.samples) {
    if (sample.verdict != "pass") {
      sample.detail = runs::redacted(sample.detail);
    }
  }
}

}  // namespace ulpgate::history

#include "harness/runs/json_logs.h"

#include <fmt/format.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "harness/base/error.h"
#include "harness/runs/scan.h"
#include "harness/runs/statistics.h"

namespace ulpgate::runs {
namespace {

using Json = nlohmann::json;

/// Python writes NaN and Infinity bare, which JSON forbids. This quotes them, and checks the depth.
std::string made_strict(std::string_view text) {
  std::string strict;
  std::size_t depth = 0;
  bool in_string = false;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const char c = text[at];
    const std::string_view rest = text.substr(at);
    if (in_string) {
      in_string = c != '"';
      strict += c == '\\' ? text.substr(at++, 2) : rest.substr(0, 1);
    } else if (rest.starts_with("NaN") || rest.starts_with("Infinity") ||
               rest.starts_with("-Infinity")) {
      const std::size_t length = c == 'N' ? 3 : rest.find('y') + 1;
      strict += fmt::format("\"{}\"", rest.substr(0, length));
      at += length - 1;
    } else {
      in_string = c == '"';
      depth += c == '[' || c == '{' ? 1 : 0;
      depth -= (c == ']' || c == '}') && depth > 0 ? 1 : 0;
      strict += c;
    }
    if (depth > deepest_json) {
      throw Error(fmt::format("its JSON is nested deeper than the limit of {}", deepest_json));
    }
  }
  return strict;
}

/// Bytes that are not UTF-8 would stop the parser, and no number depends on them.
Json parse_leniently(std::string_view text, bool throws) {
  std::string strict = made_strict(text);
  if (Json parsed = Json::parse(strict, nullptr, false); !parsed.is_discarded()) {
    return parsed;
  }
  std::ranges::replace_if(strict, [](unsigned char c) { return c >= 0x80; }, '?');
  return Json::parse(strict, nullptr, throws);
}

std::optional<double> number_of(const Json& value) {
  if (value.is_string()) {
    std::string_view text = trimmed(value.get_ref<const std::string&>());
    const std::optional<double> number = take_number(text);
    return text.empty() ? number : std::nullopt;
  }
  return value.is_number() ? std::optional(value.get<double>()) : std::nullopt;
}

double number_at(const Json& object, const char* key, double otherwise = 0) {
  return object.contains(key) ? number_of(object[key]).value_or(otherwise) : otherwise;
}

using Values = std::vector<std::pair<Columns::Column*, double>>;

/// Returns false if a loss is there and is no number. Some writers turn NaN into null.
bool gather(const Json& object, const std::string& prefix, Columns& columns, Values& values) {
  bool is_readable = true;
  for (const auto& [key, value] : object.items()) {
    if (value.is_object()) {
      is_readable = gather(value, prefix + key + "/", columns, values) && is_readable;
    } else if (const std::optional<double> number = number_of(value)) {
      values.emplace_back(&columns[prefix + key], *number);
    } else if (columns[prefix + key].meaning.role == Role::loss) {
      is_readable = false;
    }
  }
  return is_readable;
}

bool read_record(const Json& record, std::int64_t number, Columns& columns) {
  Values values;
  if (!record.is_object() || !gather(record, "", columns, values)) {
    columns.note_unreadable(number);
  }
  std::ranges::stable_sort(values, {},
                           [](const auto& entry) { return entry.first->meaning.remoteness; });
  const auto first = [&](Role role) {
    const auto found = std::ranges::find(
        values, role, [](const auto& entry) { return entry.first->meaning.role; });
    return found == values.end() ? std::nullopt : std::optional(found->second);
  };
  if (std::ranges::none_of(
          values, [](const auto& entry) { return entry.first->meaning.role >= Role::loss; })) {
    return false;
  }
  columns.begin(as_step(first(Role::step)), first(Role::epoch));
  for (const auto& [column, value] : values) {
    columns.add(*column, value);
  }
  return true;
}

void read_records(const Json& records, Columns& columns) {
  std::int64_t number = 0;
  for (const Json& record : records) {
    ++number;
    // A Trainer's closing summary gives means over the whole run.
    if (!record.contains("train_runtime")) {
      read_record(record, number, columns);
    }
  }
}

/// The values are by step, or a list with a first step and an interval.
void read_golden(const Json& document, Columns& columns) {
  for (const auto& [name, series] : document.items()) {
    if (!series.is_object() || !series.contains("values")) {
      continue;
    }
    double place = 0;
    for (const auto& [key, value] : series["values"].items()) {
      const double listed =
          number_at(series, "start_step") + place++ * number_at(series, "step_interval", 1);
      const std::optional<Step> step =
          as_step(series["values"].is_object() ? number_of(key) : listed);
      // The string "nan" pads steps that have no value.
      if (const std::optional<double> number = number_of(value); step && number && value != "nan") {
        columns.begin(step);
        columns.add(columns[name], *number);
      }
    }
  }
}

Benchmark from_samples(const std::string& name, const std::vector<double>& seconds) {
  const auto count = static_cast<double>(seconds.size());
  return {name, median(seconds), deviation(seconds) / mean(seconds) / std::sqrt(count), count};
}

std::vector<Benchmark> read_google_benchmark(const Json& rows) {
  const std::map<std::string, double> units = {{"ns", 1e-9}, {"us", 1e-6}, {"ms", 1e-3}, {"s", 1}};
  std::vector<std::string> order;
  std::map<std::string, std::vector<double>> samples;
  std::map<std::string, std::map<std::string, double>> aggregates;
  for (const Json& row : rows) {
    const auto unit = units.find(row.value("time_unit", "ns"));
    if (!row.contains("real_time") || row.value("error_occurred", false) || unit == units.end()) {
      continue;
    }
    std::string name = row.at("name");
    const std::string ending = name.substr(name.rfind('_') + 1);
    const bool is_aggregate =
        row.value("run_type", "aggregate") == "aggregate" &&
        (ending == "mean" || ending == "median" || ending == "stddev" || ending == "cv");
    name.resize(is_aggregate ? std::min(name.rfind('_'), name.size()) : name.size());
    if (samples.try_emplace(name).second) {
      order.push_back(name);
    }
    const double seconds = number_at(row, "real_time") * unit->second;
    if (is_aggregate) {
      aggregates[name].insert({{ending, seconds}, {"count", number_at(row, "repetitions", 1)}});
    } else {
      samples[name].push_back(seconds);
    }
  }
  std::vector<Benchmark> benchmarks;
  for (const std::string& name : order) {
    std::map<std::string, double>& given = aggregates[name];
    benchmarks.push_back(
        samples[name].empty()
            ? Benchmark{name, given["mean"],
                        given["stddev"] / given["mean"] / std::sqrt(given["count"]), given["count"]}
            : from_samples(name, samples[name]));
  }
  return benchmarks;
}

std::vector<Benchmark> read_nvbench(const Json& rows) {
  std::vector<Benchmark> benchmarks;
  for (const Json& row : rows) {
    for (const Json& state : row.at("states")) {
      std::map<std::string, double> given;
      for (const Json& summary : state.value("summaries", Json())) {
        for (const Json& datum : summary.value("data", Json())) {
          given.emplace(summary.value("tag", ""), number_at(datum, "value"));
        }
      }
      const double count = given["nv/cold/sample_size"];
      if (!state.value("is_skipped", false) && count > 0) {
        benchmarks.push_back({row.value("name", "") + " " + state.value("name", ""),
                              given["nv/cold/time/gpu/mean"],
                              given["nv/cold/time/gpu/stdev/relative"] / std::sqrt(count), count});
      }
    }
  }
  return benchmarks;
}

/// pytest-benchmark's and hyperfine's rows, whose figure is the median.
Benchmark from_summary(const std::string& name, const Json& summary, double count) {
  const double middle = number_at(summary, "median");
  // The interquartile range ignores the outliers that the median does.
  const double spread =
      summary.contains("iqr") ? number_at(summary, "iqr") / 1.349 : number_at(summary, "stddev");
  return {name, middle, 1.253 * spread / middle / std::sqrt(count), count};
}

void read_own_rows(const Json& rows, Run& run) {
  run.format = "ulpgate_bench";
  for (const Json& row : rows) {
    const std::string name = row.at("name");
    if (row.contains("seconds")) {
      run.benchmarks.push_back(
          {name, number_at(row, "seconds"), number_at(row, "error"), number_at(row, "samples")});
    }
    const Json counts = row.value("counts", Json::object());
    for (const auto& [what, count] : counts.items()) {
      // Counts have no noise: they are as sure as any number of samples.
      run.benchmarks.push_back(
          {fmt::format("{} {}", name, what), count.get<double>(), 0, 1000, true});
    }
  }
}

void read_benchmarks(const Json& document, Run& run) {
  if (document.contains("results")) {
    run.format = "hyperfine";
    for (const Json& row : document["results"]) {
      const std::size_t count = row.value("times", Json::array({0})).size();
      run.benchmarks.push_back(from_summary(row.at("command"), row, static_cast<double>(count)));
    }
    return;
  }
  const Json& rows = document["benchmarks"];
  if (document.contains("schema") && document.contains("verdict")) {
    read_own_rows(rows, run);
    if (document["verdict"] != "pass") {
      run.crash = Crash{"FailedCheck", "a kernel did not pass, and was not timed"};
    }
  } else if (document.contains("machine_info")) {
    run.format = "pytest_benchmark";
    for (const Json& row : rows) {
      run.benchmarks.push_back(from_summary(row.value("fullname", row.value("name", "")),
                                            row.at("stats"),
                                            number_at(row.at("stats"), "rounds", 1)));
    }
  } else if (document.contains("devices")) {
    run.format = "nvbench";
    run.benchmarks = read_nvbench(rows);
  } else {
    run.format = "google_benchmark";
    run.benchmarks = read_google_benchmark(rows);
  }
}

Run read_document(const Json& document, const std::string& series) {
  Run run;
  Columns columns(series);
  const auto has_values = [](const Json& item) {
    return item.is_object() && item.contains("values");
  };
  if (document.contains("benchmarks") || document.contains("results")) {
    read_benchmarks(document, run);
    std::erase_if(run.benchmarks, [](const Benchmark& row) {
      return !std::isnormal(row.seconds) || row.seconds < 0;
    });
    return run;
  }
  if (document.contains("log_history")) {
    run.format = "hf_trainer_state";
    read_records(document["log_history"], columns);
  } else if (document.is_object() && std::ranges::any_of(document, has_values)) {
    run.format = "megatron_golden";
    read_golden(document, columns);
  } else {
    run.format = "json";
    read_records(document.is_array() ? document : Json::array({document}), columns);
  }
  columns.choose(run);
  return run;
}

}  // namespace

bool starts_json_document(std::string_view head) {
  head = trimmed(head, " \t\r\n");
  const std::string_view inside =
      trimmed(head.substr(std::min<std::size_t>(head.size(), 1), 64), " \t\r\n");
  const bool is_object = head.starts_with('{') && inside.starts_with('"');
  if (!is_object &&
      !(head.starts_with('[') && (inside.starts_with('{') || inside.starts_with("[[")))) {
    return false;
  }
  // In JSON Lines, the first line is a whole object and more follows.
  const std::size_t end = head.find_first_of("\r\n\x1b");
  return end == std::string_view::npos || !is_object ||
         parse_leniently(head.substr(0, end), false).is_discarded();
}

Run read_json_document(std::string_view text, const std::string& series) {
  try {
    return read_document(parse_leniently(text, true), series);
  } catch (const Json::exception& error) {
    const std::string_view message = error.what();
    throw Error(fmt::format("its JSON is cut short, damaged or of an unknown kind:{}",
                            message.substr(message.find(']') + 1, 200)));
  }
}

bool read_json_line(std::string_view line, std::int64_t number, Columns& columns) {
  return read_record(parse_leniently(line, false), number, columns);
}

}  // namespace ulpgate::runs

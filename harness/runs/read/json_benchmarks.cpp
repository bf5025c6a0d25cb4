#include "harness/runs/read/json_benchmarks.h"

#include <fmt/format.h>

#include <cmath>

#include "harness/runs/secrets.h"
#include "harness/runs/statistics.h"

namespace ulpgate::runs {
namespace {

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

/// The rows that Google Benchmark, nvbench or hyperfine says went wrong.
void note_failures(const Json& document, Run& run) {
  const auto note = [&](const std::string& name, const std::string& error) {
    run.failed_benchmarks[redacted(name)] = redacted(error);
  };
  for (const Json& row : document[document.contains("results") ? "results" : "benchmarks"]) {
    if (row.value("error_occurred", false)) {
      note(row.value("name", ""), row.value("error_message", "an error"));
    }
    for (const Json& code : row.value("exit_codes", Json::array())) {
      if (code != 0) {
        note(row.at("command"), "exit status " + code.dump());
      }
    }
    for (const Json& state : row.value("states", Json::array())) {
      if (const std::string reason = state.value("skip_reason", ""); contains(reason, "error")) {
        note(row.value("name", "") + " " + state.value("name", ""), reason);
      }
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

}  // namespace

bool is_benchmark_report(const Json& document) {
  return document.contains("benchmarks") || document.contains("results");
}

Run read_benchmark_report(const Json& document) {
  Run run;
  read_benchmarks(document, run);
  note_failures(document, run);
  for (Benchmark& row : run.benchmarks) {
    row.name = redacted(row.name);  // hyperfine's is a command
  }
  std::erase_if(run.benchmarks, [&](const Benchmark& row) {
    return !std::isnormal(row.seconds) || row.seconds < 0 ||
           run.failed_benchmarks.contains(row.name);
  });
  return run;
}

}  // namespace ulpgate::runs

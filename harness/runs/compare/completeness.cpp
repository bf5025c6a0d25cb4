#include "harness/runs/compare/completeness.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

namespace ulpgate::runs {
namespace {

bool ends_before(const Curve& curve, const Curve& other) {
  const Step stride = curve.size() > 1 ? curve.stride() : other.stride();
  return !curve.empty() && !other.empty() && curve.back().step + stride <= other.back().step;
}

/// A stretch of a tenth of `curve` or more that has none of its steps, and many of `other`'s.
std::optional<std::pair<Step, Step>> hole_in(const Curve& curve, const Curve& other) {
  const Step stride = std::max(curve.stride(), other.stride());
  for (std::size_t place = 1; place < curve.size(); ++place) {
    const Step from = curve[place - 1].step;
    const Step to = curve[place].step;
    if ((to - from) / 5 > stride && to - from > (curve.back().step - curve[0].step) / 10 &&
        other.at(from + stride)) {
      return std::pair(from, to);
    }
  }
  return std::nullopt;
}

void add_benchmarks(const Run& baseline, const Run& candidate, std::vector<Omission>& omissions) {
  std::set<std::string_view> timed;
  std::ranges::transform(candidate.benchmarks, std::inserter(timed, timed.end()),
                         [](const Benchmark& row) { return std::string_view(row.name); });
  for (const Benchmark& row : baseline.benchmarks) {
    if (!timed.contains(row.name) && !candidate.failed_benchmarks.contains(row.name)) {
      omissions.push_back({"the benchmark " + row.name, "the candidate lacks it"});
    }
  }
  for (const Run* run : {&baseline, &candidate}) {
    for (const auto& [name, error] : run->failed_benchmarks) {
      omissions.push_back({"the benchmark " + name,
                           fmt::format("in {} it reports: {}", run->path.string(), error)});
    }
  }
}

}  // namespace

bool ends_before(const Run& run, const Run& other) {
  if (run.counts_lines || other.counts_lines) {
    return !run.progress().empty() && run.progress().size() < other.progress().size();
  }
  return ends_before(run.progress(), other.progress());
}

std::vector<Omission> omissions_between(const Run& baseline, const Run& candidate) {
  std::vector<Omission> omissions;
  for (const auto& [run, other] : {std::pair(&candidate, &baseline), {&baseline, &candidate}}) {
    const std::string name = run->path.string();
    if (!run->unfinished.empty()) {
      omissions.push_back({"the end of " + name, run->unfinished});
    }
    if (!run->unreadable.empty()) {
      omissions.push_back({"a part of " + name, run->unreadable});
    }
    if (ends_before(*run, *other)) {
      const Step last = run->progress().back().step;
      omissions.push_back(
          {fmt::format("the steps after {}", last),
           fmt::format(
               "{} ends there, and {} goes on to {}. If that is intended, pass --until-step {}",
               name, other->path.string(), other->progress().back().step, last)});
    }
  }
  if (const auto hole = hole_in(candidate.progress(), baseline.progress())) {
    omissions.push_back({fmt::format("the steps between {} and {}", hole->first, hole->second),
                         "the candidate lacks them"});
  }
  if (!baseline.loss.empty() && candidate.loss.empty()) {
    omissions.push_back({"the training loss", "the candidate has none"});
  }
  if (!baseline.val_loss.empty() && candidate.val_loss.empty()) {
    omissions.push_back({"the validation loss", "the candidate has none"});
  }
  add_benchmarks(baseline, candidate, omissions);
  return omissions;
}

std::optional<Crash> crash_against(const Run& baseline, const Run& candidate) {
  for (const Benchmark& row : baseline.benchmarks) {
    if (const auto found = candidate.failed_benchmarks.find(row.name);
        found != candidate.failed_benchmarks.end()) {
      return Crash{"BenchmarkError", row.name + ": " + found->second};
    }
  }
  return ends_before(candidate, baseline) ? candidate.late_traceback : std::nullopt;
}

void cut_after(Step step, Run& run) {
  if (!run.progress().empty() && run.progress().back().step >= step) {
    run.unfinished.clear();
  }
  for (Curve* curve : {&run.loss, &run.val_loss, &run.step_ms, &run.throughput, &run.metric}) {
    for (const Point& point : std::exchange(*curve, {}).points()) {
      if (point.step <= step) {
        curve->set(point.step, point.value);
      }
    }
  }
  for (std::optional<Step>* first : {&run.lost_loss, &run.nan_gradient}) {
    *first = *first > step ? std::nullopt : *first;
  }
}

}  // namespace ulpgate::runs

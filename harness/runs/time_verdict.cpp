#include "harness/runs/time_verdict.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "harness/runs/statistics.h"

namespace ulpgate::runs {
namespace {

constexpr double miss = 0.05;

Ratio ratio_of(double log_ratio, double half_width, double min_slowdown) {
  Ratio ratio{"", TimeOutcome::inconclusive, std::exp(log_ratio), std::exp(log_ratio - half_width),
              std::exp(log_ratio + half_width)};
  const double limit = 1 + min_slowdown;
  if (ratio.value > limit && ratio.low > 1) {
    ratio.outcome = TimeOutcome::slower;
  } else if (ratio.value < 1 / limit && ratio.high < 1) {
    ratio.outcome = TimeOutcome::faster;
  } else if (ratio.high <= limit) {
    ratio.outcome = TimeOutcome::same;
  }
  return ratio;
}

/// What the spread of several baselines' logarithms adds to an interval.
double between_runs(const Values& logs) {
  const auto runs = static_cast<double>(logs.size());
  return runs < 2
             ? 0
             : std::min(student_t(runs - 1, miss), 4.0) * deviation(logs) * std::sqrt(1 + 1 / runs);
}

/// The positive times after warm-up: the first tenth of the steps, and then any that are far slower
/// than the run's usual.
Curve warm_times(const Curve& curve, bool is_throughput) {
  std::vector<Point> points = curve.points();
  std::erase_if(points,
                [](const Point& point) { return !std::isnormal(point.value) || point.value < 0; });
  Values times;
  for (const Point& point : points) {
    times.push_back(is_throughput ? 1 / point.value : point.value);
  }
  const double usual = median(times);
  std::size_t first = (times.size() + 9) / 10;
  while (first < times.size() / 2 && times[first] > 1.5 * usual) {
    ++first;
  }
  Curve warm;
  for (std::size_t place = first; place < times.size(); ++place) {
    warm.set(points[place].step, times[place]);
  }
  return warm;
}

void judge_steps(const std::vector<Run>& baselines, const Run& candidate, double min_slowdown,
                 TimeVerdict& verdict) {
  constexpr std::size_t least_steps = 3;
  constexpr std::size_t most_blocks = 16;
  const auto series = verdict.from_throughput ? &Run::throughput : &Run::step_ms;
  std::vector<Curve> warm;
  std::vector<const Curve*> curves;
  warm.reserve(baselines.size());
  curves.reserve(baselines.size());
  for (const Run& run : baselines) {
    curves.push_back(&warm.emplace_back(warm_times(run.*series, verdict.from_throughput)));
  }
  // Step by step, since a schedule may lengthen the steps as the run goes on.
  const Aligned& aligned = verdict.aligned =
      align(curves, warm_times(candidate.*series, verdict.from_throughput));
  if (aligned.size() < least_steps) {
    return;
  }
  const auto log_time = [](std::span<const double> times) {
    return std::log(trimmed_mean({times.begin(), times.end()}));
  };
  // Neighbouring steps share their luck, so blocks of them are the samples.
  const std::size_t count = std::min(most_blocks, aligned.size());
  Values blocks;
  for (std::size_t block = 0; block < count; ++block) {
    const Window window{block * aligned.size() / count, (block + 1) * aligned.size() / count};
    blocks.push_back(log_time(window.of(aligned.candidate)) -
                     log_time(window.of(aligned.baseline)));
  }
  // Tukey and McLaughlin's interval for a trimmed mean, from the winsorised blocks.
  std::ranges::sort(blocks);
  const std::size_t cut = (count + 5) / 10;
  const auto kept = static_cast<double>(count - 2 * cut);
  const double low = blocks[cut];
  const double high = blocks[count - 1 - cut];
  for (double& block : blocks) {
    block = std::clamp(block, low, high);
  }
  const double within =
      student_t(kept - 1, miss) * deviation(blocks) * std::sqrt(static_cast<double>(count)) / kept;
  Values logs;
  std::ranges::transform(aligned.baselines, std::back_inserter(logs), log_time);
  verdict.ratio = ratio_of(log_time(aligned.candidate) - mean(logs),
                           std::hypot(within, between_runs(logs)), min_slowdown);
  verdict.outcome = verdict.ratio->outcome;
}

Ratio judge_row(const std::vector<const Benchmark*>& theirs, const Benchmark& ours,
                std::size_t rows, double min_slowdown) {
  Values logs;
  for (const Benchmark* row : theirs) {
    logs.push_back(std::log(row->seconds));
  }
  const double log_ratio = std::log(ours.seconds) - mean(logs);
  const Benchmark& first = *theirs.front();
  const double error = std::hypot(ours.error, first.error);
  double half_width = between_runs(logs);
  if (ours.samples > 1 && first.samples > 1 &&
      std::isfinite(error + ours.samples + first.samples)) {
    // Among many rows, some would be slower by chance.
    half_width = std::hypot(half_width, error * student_t(ours.samples + first.samples - 2,
                                                          miss / static_cast<double>(rows)));
  } else if (theirs.size() == 1 && std::abs(log_ratio) > std::log1p(min_slowdown)) {
    half_width = std::log1p(day_to_day);  // one timing each shows no noise of its own
  }
  Ratio ratio = ratio_of(log_ratio, half_width, min_slowdown);
  ratio.name = ours.name;
  ratio.is_count = ours.is_count;
  return ratio;
}

void judge_benchmarks(const std::vector<Run>& baselines, const Run& candidate, double min_slowdown,
                      TimeVerdict& verdict) {
  std::map<std::string_view, std::vector<const Benchmark*>> by_name;
  for (const Run& run : baselines) {
    for (const Benchmark& row : run.benchmarks) {
      by_name[row.name].push_back(&row);
    }
  }
  for (const Benchmark& row : candidate.benchmarks) {
    if (const auto theirs = by_name.extract(row.name)) {
      verdict.rows.push_back(
          judge_row(theirs.mapped(), row, candidate.benchmarks.size(), min_slowdown));
    }
  }
  for (const auto& [name, rows] : by_name) {
    verdict.unmatched.emplace_back(name);
  }
  if (verdict.rows.empty()) {
    return;
  }
  std::ranges::stable_sort(verdict.rows, std::greater(),
                           [](const Ratio& row) { return std::pair(row.outcome, row.value); });
  verdict.outcome = verdict.rows.front().outcome;
  verdict.ratio = verdict.rows.front();
  if (verdict.outcome != TimeOutcome::slower) {
    const auto overall = [&](double Ratio::* part) {
      Values logs;
      std::ranges::transform(verdict.rows, std::back_inserter(logs),
                             [&](const Ratio& row) { return std::log(row.*part); });
      return std::exp(mean(logs));
    };
    verdict.ratio = {"",
                     verdict.outcome,
                     overall(&Ratio::value),
                     overall(&Ratio::low),
                     overall(&Ratio::high),
                     candidate.has_counts()};
  }
}

}  // namespace

TimeVerdict judge_time(const std::vector<Run>& baselines, const Run& candidate,
                       double min_slowdown) {
  const auto all_have = [&](auto series) {
    return !(candidate.*series).empty() &&
           std::ranges::none_of(baselines, [&](const Run& run) { return (run.*series).empty(); });
  };
  TimeVerdict verdict;
  if (all_have(&Run::benchmarks)) {
    verdict.outcome = TimeOutcome::inconclusive;
    judge_benchmarks(baselines, candidate, min_slowdown, verdict);
  } else if (all_have(&Run::step_ms) || all_have(&Run::throughput)) {
    verdict.outcome = TimeOutcome::inconclusive;
    verdict.from_throughput = !all_have(&Run::step_ms);
    judge_steps(baselines, candidate, min_slowdown, verdict);
  }
  return verdict;
}

}  // namespace ulpgate::runs

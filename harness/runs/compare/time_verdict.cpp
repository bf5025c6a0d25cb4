#include "harness/runs/compare/time_verdict.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numbers>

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

/// `curve` at the steps of `other`. Progress bars are drawn by the clock, so two runs' steps
/// differ. Each of its values is taken to be of the steps since the one before.
Curve at_steps_of(const Curve& other, const Curve& curve) {
  Curve result;
  const Step start = curve.empty() ? 0 : curve[0].step - curve.stride();
  for (std::size_t place = 0, own = 0; place < other.size(); ++place) {
    const Step step = other[place].step;
    while (own < curve.size() && curve[own].step < step) {
      ++own;
    }
    if (own < curve.size() && step > start) {
      result.set(step, curve[own].value);
    }
  }
  return result;
}

/// From up to 16 blocks of steps, since neighbouring steps share their luck.
Ratio ratio_over(const Aligned& aligned, Window steps, bool is_trimmed, double min_slowdown) {
  constexpr std::size_t max_blocks = 16;
  const auto log_time = [&](Window window, const Values& times) {
    const std::span<const double> part = window.of(times);
    return std::log(is_trimmed ? trimmed_mean({part.begin(), part.end()}) : mean(part));
  };
  const std::size_t count = std::min(max_blocks, steps.size());
  Values blocks;
  for (std::size_t block = 0; block < count; ++block) {
    const Window window{steps.first + block * steps.size() / count,
                        steps.first + (block + 1) * steps.size() / count};
    blocks.push_back(log_time(window, aligned.candidate) - log_time(window, aligned.baseline));
  }
  // Tukey and McLaughlin's interval for a trimmed mean, from the winsorised blocks.
  std::ranges::sort(blocks);
  const std::size_t cut = is_trimmed ? (count + 5) / 10 : 0;
  const auto kept = static_cast<double>(count - 2 * cut);
  const double low = blocks[cut];
  const double high = blocks[count - 1 - cut];
  for (double& block : blocks) {
    block = std::clamp(block, low, high);
  }
  const double within =
      student_t(kept - 1, miss) * deviation(blocks) * std::sqrt(static_cast<double>(count)) / kept;
  Values logs;
  for (const Values& run : aligned.baselines) {
    logs.push_back(log_time(steps, run));
  }
  return ratio_of(log_time(steps, aligned.candidate) - mean(logs),
                  std::hypot(within, between_runs(logs)), min_slowdown);
}

/// How far two runs may differ, in the logarithm, on a machine that is shared. Other work there
/// makes the steps jitter, and comes and goes too slowly for a run to average it out.
double luck_of_machine(const Aligned& aligned) {
  constexpr double quiet_jitter = 0.05;
  Values own;
  Values ratios;
  for (std::size_t place = 0; place < aligned.size(); ++place) {
    own.push_back(std::log(aligned.baseline[place]));
    ratios.push_back(std::log(aligned.candidate[place]) - own.back());
  }
  // What both runs do at a step is no jitter, and nor is what the candidate alone does.
  const double jitter = std::min(scatter(ratios), std::numbers::sqrt2 * scatter(own));
  return 2 * std::max(jitter - quiet_jitter, 0.0);
}

void judge_aligned(double min_slowdown, TimeVerdict& verdict) {
  const Aligned& aligned = verdict.aligned;
  const Window all{0, aligned.size()};
  Ratio ratio = ratio_over(aligned, all, /*is_trimmed=*/true, min_slowdown);
  // Stalls cost wall time too, and so does the lack of them.
  const Ratio total = ratio_over(aligned, all, /*is_trimmed=*/false, min_slowdown);
  const bool has_stalls = total.value > 1 + min_slowdown && total.value > 1.01 * ratio.value;
  if ((has_stalls &&
       (ratio.outcome != TimeOutcome::slower || total.outcome == TimeOutcome::slower)) ||
      (ratio.outcome == TimeOutcome::slower && total.outcome == TimeOutcome::faster)) {
    ratio = total;
    verdict.basis = Basis::all_steps;
  }
  // A step that creeps up costs ever more, the longer the run.
  if (const Window end{all.last - all.last / 5, all.last};
      end.size() >= 5 && ratio.outcome != TimeOutcome::slower) {
    const Ratio late = ratio_over(aligned, end, /*is_trimmed=*/true, min_slowdown);
    if (late.low > 1 + std::max(min_slowdown, day_to_day / 2)) {
      ratio = late;
      verdict.basis = Basis::last_steps;
    }
  }
  verdict.ratio = ratio;
}

/// A difference that lies within `slack`, in the logarithm, is not shown.
void allow_for(double slack, const char* why, double min_slowdown, TimeVerdict& verdict) {
  Ratio ratio = verdict.ratio.value_or(Ratio());
  const double log_ratio = std::log(ratio.value);
  if (ratio.outcome != TimeOutcome::same && std::abs(log_ratio) <= slack) {
    const bool was_faster = ratio.outcome == TimeOutcome::faster;
    ratio = ratio_of(log_ratio, std::max(slack, std::log(ratio.high / ratio.value)), min_slowdown);
    ratio.outcome = was_faster ? TimeOutcome::same : ratio.outcome;
    verdict.ratio = ratio;
    verdict.doubt = why;
  }
}

void judge_steps(const std::vector<Run>& baselines, const Run& candidate, double min_slowdown,
                 TimeVerdict& verdict) {
  constexpr std::size_t min_steps = 3;
  const auto series = verdict.from_throughput ? &Run::throughput : &Run::step_ms;
  const Curve ours = warm_times(candidate.*series, verdict.from_throughput);
  std::deque<Curve> warm;
  std::vector<const Curve*> curves;
  curves.reserve(baselines.size());
  for (const Run& run : baselines) {
    curves.push_back(
        &warm.emplace_back(at_steps_of(ours, warm_times(run.*series, verdict.from_throughput))));
  }
  // Step by step, since a schedule may lengthen the steps as the run goes on.
  const Aligned& aligned = verdict.aligned = align(curves, ours);
  const auto is_summary = [&](const Run& run) {
    return verdict.from_throughput && run.throughput.size() == 1;
  };
  if (is_summary(candidate) && std::ranges::all_of(baselines, is_summary)) {
    Values logs;
    for (const Run& run : baselines) {
      logs.push_back(-std::log(run.throughput[0].value));
    }
    verdict.basis = Basis::whole_run;
    verdict.ratio = ratio_of(-std::log(candidate.throughput[0].value) - mean(logs),
                             between_runs(logs), min_slowdown);
    allow_for(baselines.size() == 1 ? std::log1p(day_to_day) : 0,
              "One timing per run gives no estimate of the noise: give more baselines",
              min_slowdown, verdict);
  } else if (aligned.size() >= min_steps) {
    judge_aligned(min_slowdown, verdict);
    allow_for(baselines.size() == 1 ? luck_of_machine(aligned) : 0,
              "Step times jitter as on a busy machine, so this may be noise: give more baselines",
              min_slowdown, verdict);
    allow_for(std::log1p(candidate.time_resolution_ms /
                         std::min(mean(aligned.baseline), mean(aligned.candidate))) *
                  1.001,
              "The times are printed with too few digits", min_slowdown, verdict);
  }
  verdict.outcome = verdict.ratio ? verdict.ratio->outcome : verdict.outcome;
  // Beside a baseline whose times are sure, a candidate's that only rise are slower either way.
  const auto unsure = std::ranges::find_if_not(baselines, &std::string::empty, &Run::unsure_time);
  if (!verdict.from_throughput &&
      (unsure != baselines.end() ||
       (!candidate.unsure_time.empty() && verdict.outcome != TimeOutcome::slower))) {
    verdict.outcome = TimeOutcome::inconclusive;
    verdict.doubt = (unsure == baselines.end() ? candidate : *unsure).unsure_time;
  }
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

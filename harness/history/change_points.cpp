#include "harness/history/change_points.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <span>

#include "harness/history/alarms.h"
#include "harness/runs/statistics.h"

namespace ulpgate::history {
namespace {

using Values = std::vector<double>;

constexpr std::size_t shortest_drift = 7;
/// How far a fit looks to either side of its alarms, which keeps the work linear.
constexpr std::size_t reach = 60;

/// The values are at one level before `first`, at another from `last` on, and move evenly between.
/// For a step, the two are the same.
struct Fit {
  std::size_t first = 0;
  std::size_t last = 0;
  double before = 0;
  double after = 0;
  double residual = HUGE_VAL;  ///< the sum of squares
};

/// The values from `from` up to `to`.
class Stretch {
 public:
  Stretch(const Values& values, std::size_t from, std::size_t to)
      : from_(from), to_(to), origin_(values[from]) {
    for (std::size_t place = from; place < to; ++place) {
      const double value = values[place] - origin_;
      sums_.push_back(sums_.back() + value);
      moments_.push_back(moments_.back() + value * static_cast<double>(place));
      squares_ += value * value;
    }
  }

  [[nodiscard]] Fit fit(std::size_t first, std::size_t last) const {
    const auto count = static_cast<double>(to_ - from_);
    const auto rise = static_cast<double>(last - first + 1);
    const auto high = static_cast<double>(to_ - last);
    // The sums of the shape, of its square, and of its product with the values.
    const double shape = (rise - 1) / 2 + high;
    const double square = (rise - 1) * (2 * rise - 1) / (6 * rise) + high;
    const double on_ramp =
        moments_[last - from_] - moments_[first - from_] -
        (static_cast<double>(first) - 1) * (sums_[last - from_] - sums_[first - from_]);
    const double product =
        on_ramp / rise + sums_.back() - sums_[last - from_] - shape * sums_.back() / count;
    const double size = product / (square - shape * shape / count);
    const double before = origin_ + (sums_.back() - size * shape) / count;
    return {first, last, before, before + size,
            squares_ - sums_.back() * sums_.back() / count - size * product};
  }

  /// Among those that start by `raised`, and rise or fall as the alarm says.
  [[nodiscard]] Fit best(const Alarm& alarm, bool is_drift) const {
    Fit found;
    for (std::size_t first = from_ + 1; first <= std::min(alarm.raised, to_ - 1); ++first) {
      for (std::size_t last = first + (is_drift ? shortest_drift - 1 : 0);
           last < (is_drift ? to_ : first + 1); ++last) {
        const Fit own = fit(first, last);
        found = own.residual < found.residual && (own.after > own.before) == alarm.is_rise ? own
                                                                                           : found;
      }
    }
    return found;
  }

 private:
  std::size_t from_;
  std::size_t to_;
  double origin_;
  Values sums_ = {0};
  Values moments_ = {0};
  double squares_ = 0;
};

/// A series in whole units takes the same step time and again. Where its noise is under one unit,
/// each such step looks like an alarm or an outlier, so what is left of it seems to have no noise.
double variance_of_flicker(const Values& values) {
  std::map<double, std::size_t> counts;
  for (std::size_t place = 1; place < values.size(); ++place) {
    ++counts[std::abs(values[place] - values[place - 1])];
  }
  double sum = 0;
  for (const auto& [step, count] : counts) {
    sum += count > 4 ? step * step / 2 * static_cast<double>(count) : 0;
  }
  return sum / static_cast<double>(values.size() - 1);
}

class Placer {
 public:
  Placer(const Alarms& alarms, const Sensitivity& sensitivity, double min_variance)
      : values_(alarms.values), sensitivity_(sensitivity) {
    std::ranges::copy_if(alarms.all, std::back_inserter(alarms_),
                         [](const Alarm& each) { return !each.passed; });
    Values steps;
    for (std::size_t place = 1; place < values_.size(); ++place) {
      if (std::ranges::count(alarms_, place, &Alarm::place) == 0) {
        steps.push_back(std::pow(values_[place] - values_[place - 1], 2) / 2);
      }
    }
    variance_ = std::max({runs::mean(steps), min_variance, 1e-14});
  }

  std::vector<ChangePoint> changes() {
    std::vector<ChangePoint> found;
    for (std::size_t first = 0; first < alarms_.size();) {
      std::size_t last = first;
      for (std::size_t next = first + 1; next < alarms_.size() && may_join(first, next); ++next) {
        last = is_one_drift(first, next) ? next : last;
      }
      const ChangePoint change = change_of(first, last);
      // One that another has followed is never taken back by later nights, so it is weighed here.
      if (last + 1 == alarms_.size() || is_clear(change, start_for(first), end_for(last))) {
        found.push_back(change);
        from_ = change.is_drift() ? std::max(change.drift_last, change.place) : change.place;
      }
      first = last + 1;
    }
    return found;
  }

 private:
  [[nodiscard]] std::size_t start_for(std::size_t first) const {
    const std::size_t place = alarms_[first].place;
    return std::min(std::max(from_, place - std::min(place, reach)), place - 1);
  }
  [[nodiscard]] std::size_t end_for(std::size_t last) const {
    return std::min(alarms_[last].raised + reach,
                    last + 1 < alarms_.size() ? alarms_[last + 1].place : values_.size());
  }

  [[nodiscard]] bool is_clear(const ChangePoint& change, std::size_t from, std::size_t to) const {
    const double weight =
        1 / static_cast<double>(change.place - from) + 1 / static_cast<double>(to - change.place);
    return std::pow(change.after - change.before, 2) > 16 * variance_ * weight;
  }

  [[nodiscard]] bool may_join(std::size_t first, std::size_t next) const {
    const auto is_between = [&](std::size_t place) {
      return place >= alarms_[first].raised && place < alarms_[next].raised;
    };
    return alarms_[next].is_rise == alarms_[first].is_rise &&
           alarms_[next].place < alarms_[next - 1].place + reach &&
           std::ranges::none_of(sensitivity_.accepted, is_between);
  }

  /// Whether one drift fits about as well as a step for each alarm, which has more to choose.
  [[nodiscard]] bool is_one_drift(std::size_t first, std::size_t last) const {
    double steps = 0;
    for (std::size_t alarm = first, from = start_for(first); alarm <= last + 1; ++alarm) {
      const std::size_t to = alarm > last ? end_for(last) : alarms_[alarm].place;
      steps += std::pow(runs::deviation(std::span(values_).subspan(from, to - from)), 2) *
               static_cast<double>(to - from - 1);
      from = to;
    }
    const Stretch stretch(values_, start_for(first), end_for(last));
    return stretch.best(alarms_[first], true).residual <
           steps + variance_ * (4 + 8 * static_cast<double>(last - first));
  }

  [[nodiscard]] ChangePoint change_of(std::size_t first, std::size_t last) const {
    const Alarm& alarm = alarms_[first];
    const Stretch stretch(values_, start_for(first), end_for(last));
    Fit step = stretch.best(alarm, false);
    step = std::isfinite(step.residual) ? step : stretch.fit(alarm.place, alarm.place);
    const Fit drift = stretch.best(alarm, true);
    ChangePoint change{step.first,           step.before,
                       step.after,           step.first,
                       step.first,           alarm.raised,
                       alarms_[last].raised, (step.residual - drift.residual) / variance_,
                       drift.first,          drift.last};
    change.drift_evidence = last > first
                                ? std::max(change.drift_evidence, 2 * ChangePoint::clear_evidence)
                                : change.drift_evidence;
    for (std::size_t place = start_for(first) + 1;
         place <= std::min(alarm.raised, end_for(last) - 1); ++place) {
      if (stretch.fit(place, place).residual < step.residual + 14 * variance_) {
        change.earliest = std::min(change.earliest, place);
        change.latest = std::max(change.latest, place);
      }
    }
    change.noise = std::sqrt(variance_);
    if (change.is_drift()) {
      change.place = change.earliest = change.latest = drift.first;
      change.before = drift.before;
      change.after = drift.after;
    }
    return change;
  }

  const Values& values_;
  const Sensitivity& sensitivity_;
  std::vector<Alarm> alarms_;
  double variance_ = 0;
  std::size_t from_ = 0;  ///< where the last change has come to rest
};

/// A level that is left again at once was an outlier, though it was not seen as one then.
void join_outliers(std::vector<ChangePoint>& changes, double worse) {
  for (std::size_t place = 0; place + 1 < changes.size(); ++place) {
    ChangePoint& leap = changes[place];
    const ChangePoint& next = changes[place + 1];
    if (next.place <= leap.place + longest_outlier(worse * (leap.after - leap.before) > 0) &&
        std::abs(next.after - leap.before) < std::abs(leap.after - leap.before) / 3) {
      leap.passed = next.place;
      leap.drift_evidence = -HUGE_VAL;
      changes.erase(changes.begin() + static_cast<std::ptrdiff_t>(place) + 1);
    }
  }
}

}  // namespace

std::vector<ChangePoint> change_points(const Values& values, const Sensitivity& sensitivity) {
  if (values.size() < 2) {
    return {};
  }
  // Noise grows with the level, so a positive series is read in its logarithm.
  const auto [low, high] = std::ranges::minmax(values);
  const double unit = std::max({-low, high, 1e-300});
  Values scaled = values;
  for (double& value : scaled) {
    value = low > 0 ? std::log(value) : value / unit;
  }
  const Alarms alarms =
      watch(scaled, std::log1p(sensitivity.min_share), sensitivity.worse, sensitivity.series);
  std::vector<ChangePoint> changes =
      Placer(alarms, sensitivity, variance_of_flicker(scaled)).changes();
  join_outliers(changes, sensitivity.worse);
  // All the values may show less than those that raised it.
  std::erase_if(changes, [&](const ChangePoint& each) {
    return std::abs(each.after - each.before) < sensitivity.min_share / 2;
  });
  for (ChangePoint& change : changes) {
    for (double* level : {&change.before, &change.after}) {
      *level = low > 0 ? std::exp(*level) : *level * unit;
    }
  }
  for (const Alarm& alarm : alarms.all) {
    if (const std::size_t place = alarm.place; alarm.passed) {
      changes.push_back({place, values[place - 1], values[place], place, place, alarm.raised,
                         alarm.raised, -HUGE_VAL, 0, 0, alarm.passed});
    }
  }
  std::ranges::stable_sort(changes, {}, &ChangePoint::place);
  return changes;
}

}  // namespace ulpgate::history

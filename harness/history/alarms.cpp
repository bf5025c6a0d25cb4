#include "harness/history/alarms.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <span>

#include "harness/runs/statistics.h"

namespace ulpgate::history {
namespace {

/// The mean of so many of the last values is tested, with this share of the false alarms. The
/// shares add up to more than 1, since the windows overlap.
struct Window {
  std::size_t length;
  double share;
};
constexpr std::array<Window, 8> windows = {
    {{1, 0.005}, {2, 0.02}, {3, 0.9}, {4, 0.3}, {6, 0.02}, {9, 0.01}, {14, 0.01}, {21, 0.01}}};
constexpr std::size_t longest_baseline = 90;
constexpr std::size_t max_freedom = 150;
/// A value that has risen by half needs no measure of the noise.
constexpr double plain_jump = 0.4;

/// In standard errors, for each window.
const std::array<double, windows.size()>& limits_for(std::size_t freedom, std::size_t series) {
  thread_local std::map<std::pair<std::size_t, std::size_t>, std::array<double, windows.size()>>
      known;
  const auto [limits, is_new] = known.try_emplace({freedom, series});
  for (std::size_t place = 0; is_new && place < windows.size(); ++place) {
    limits->second.at(place) =
        runs::student_t(static_cast<double>(freedom),
                        2 * windows.at(place).share / (30 * static_cast<double>(series)));
  }
  return limits->second;
}

class Watch {
 public:
  Watch(double min_change, double worse, std::size_t series)
      : min_change_(min_change), worse_(worse), series_(series) {}

  void add(double value) {
    values().push_back(value);
    sums_.push_back(sums_.back() + (value - values().front()));
    squares_.push_back(squares_.back() + std::pow(value - values().front(), 2));
    if (!starts_.empty() && (has_passed() || has_faded())) {
      return;
    }
    test();
  }

  Alarms finish() && { return std::move(result_); }

 private:
  std::vector<double>& values() { return result_.values; }
  [[nodiscard]] std::size_t size() const { return result_.values.size(); }

  /// Of the level before the last `back` alarms that stand.
  [[nodiscard]] std::size_t start(std::size_t back = 0) const {
    return starts_.size() > back ? result_.all[starts_[starts_.size() - 1 - back]].place : 0;
  }
  [[nodiscard]] double mean(std::size_t first, std::size_t last) const {
    return result_.values.front() +
           (sums_[last] - sums_[first]) / static_cast<double>(last - first);
  }
  [[nodiscard]] double level(std::size_t first, std::size_t last) const {
    return mean(std::max(first, last - std::min(last, longest_baseline)), last);
  }

  [[nodiscard]] double median_from(std::size_t first) const {
    return runs::median(
        {result_.values.begin() + static_cast<std::ptrdiff_t>(first), result_.values.end()});
  }

  /// About each level's own mean, of the values before `last`; and its degrees of freedom.
  [[nodiscard]] std::pair<double, std::size_t> noise(std::size_t last) const {
    double sum = 0;
    std::size_t freedom = 0;
    for (std::size_t back = 0; last > 0 && freedom < max_freedom; ++back) {
      const std::size_t first =
          std::max(start(back), last - std::min(last, max_freedom - freedom + 1));
      if (first < last) {
        sum += squares_[last] - squares_[first] -
               std::pow(sums_[last] - sums_[first], 2) / static_cast<double>(last - first);
        freedom += last - first - 1;
        last = first;
      }
    }
    return {std::sqrt(std::max(sum, 0.0) / static_cast<double>(std::max<std::size_t>(freedom, 1))),
            freedom};
  }

  /// Where few values come before `first`, those from there on must show the noise too.
  [[nodiscard]] std::pair<double, std::size_t> noise_around(std::size_t first) const {
    const auto [deviation, freedom] = noise(first);
    const std::size_t more = size() - first - 1;
    if (freedom > 8 || more < 2) {
      return {deviation, freedom};
    }
    const double own = runs::deviation(std::span(result_.values).subspan(first));
    return {std::sqrt((deviation * deviation * static_cast<double>(freedom) +
                       own * own * static_cast<double>(more)) /
                      static_cast<double>(freedom + more)),
            freedom + more};
  }

  void replace(std::size_t place, double value) {
    values()[place] = value;
    for (std::size_t at = place; at < size(); ++at) {
      sums_[at + 1] = sums_[at] + (values()[at] - values().front());
      squares_[at + 1] = squares_[at] + std::pow(values()[at] - values().front(), 2);
    }
  }

  /// Whether the last alarm was of one or two values, and this one is back at the old level.
  bool has_passed() {
    Alarm& alarm = result_.all[starts_.back()];
    const std::size_t last = size() - 1;
    const double old = level(start(1), alarm.place);
    const double high = mean(alarm.place, last);
    const double deviation = noise(alarm.place).first;
    const double odds = std::pow(values()[last] - high, 2) - std::pow(values()[last] - old, 2);
    if (last - alarm.place > longest_outlier(alarm.is_rise == (worse_ > 0)) ||
        alarm.raised > alarm.place + 1 || odds <= 12 * deviation * deviation) {
      return false;
    }
    alarm.passed = last;
    outliers_.push_back(std::abs(high - old));
    // A little of it stays, so that a series which flickers is known to be noisy.
    const double trace = std::copysign(
        std::max(2 * deviation, std::min(std::abs(high - old), 2 * min_change_)), high - old);
    for (std::size_t place = alarm.place; place < last; ++place) {
      replace(place, old + (deviation == 0 && outliers_.size() == 1 ? 0 : trace));
    }
    starts_.pop_back();
    return true;
  }

  /// Whether the values since the last alarm no longer bear it out.
  bool has_faded() {
    const Alarm& alarm = result_.all[starts_.back()];
    const auto since = static_cast<double>(size() - alarm.place);
    const auto before = static_cast<double>(std::min(alarm.place - start(1), longest_baseline));
    const double old = level(start(1), alarm.place);
    const double sign = alarm.is_rise ? 1 : -1;
    const double shift = sign * (mean(alarm.place, size()) - old);
    const double limit =
        (since < 6 ? 2.3 : 3.8) * noise(size()).first * std::sqrt(1 / since + 1 / before);
    const bool is_of_outliers =
        since > 2 && since < 30 && sign * (median_from(alarm.place) - old) < shift / 3;
    if (shift > limit && shift > min_change_ / 2 && !is_of_outliers) {
      return false;
    }
    const double bound = std::max(3 * noise(alarm.place).first, min_change_);
    for (std::size_t place = alarm.place; is_of_outliers && place < size(); ++place) {
      replace(place, std::clamp(values()[place], old - bound, old + bound));
    }
    result_.all.erase(result_.all.begin() + static_cast<std::ptrdiff_t>(starts_.back()));
    starts_.pop_back();
    return true;
  }

  /// The mean distance of the values from `first` on beyond `old`. A few outliers must not carry
  /// it, so none counts for much more than their median.
  [[nodiscard]] double capped_mean(std::size_t first, double sign, double old,
                                   double deviation) const {
    std::vector<double> distances;
    std::ranges::transform(std::span(result_.values).subspan(first), std::back_inserter(distances),
                           [&](double value) { return sign * (value - old); });
    std::ranges::sort(distances);
    const double cap = distances[(distances.size() - 1) / 2] + 2.5 * deviation;
    std::ranges::replace_if(distances, [&](double each) { return each > cap; }, cap);
    return runs::mean(distances);
  }

  /// How far the last values' mean lies from the level before them, as a share of the limit.
  [[nodiscard]] double excess(std::size_t window) const {
    const std::size_t length = windows.at(window).length;
    const std::size_t first = size() - length;
    const auto [deviation, freedom] = noise_around(first);
    const double old = level(start(), first);
    const double sign = mean(first, size()) < old ? -1 : 1;
    if (std::abs(mean(first, size()) - old) < min_change_) {
      return 0;
    }
    const double shift = sign * capped_mean(first, sign, old, deviation);
    double limit = std::max(plain_jump, 4 * deviation);
    if (freedom > 2) {
      const auto before = static_cast<double>(std::min(first - start(), longest_baseline));
      limit = limits_for(freedom, series_).at(window) * deviation *
              std::sqrt(1 / static_cast<double>(length) + 1 / before);
      limit = freedom < 5 ? std::min(limit, std::max(plain_jump, 4 * deviation)) : limit;
    }
    // Nobody waits for news of an improvement, and a false one would make the next night a
    // worsening.
    limit *= sign == worse_ ? 1 : 1.2;
    // A series that often leaps for a night must leap further, or stay there.
    limit = length == 1 && outliers_.size() > 1 ? std::max(limit, 1.5 * std::ranges::max(outliers_))
                                                : limit;
    const double share = shift / std::max(limit, 1e-9 * std::sqrt(1 / static_cast<double>(length)));
    return sign * shift < min_change_ || (median_from(first) - old) / shift < 0.5 ? 0 : share;
  }

  /// Of a change within the last `length` values.
  [[nodiscard]] std::size_t likeliest_start(std::size_t length, double sign) const {
    const double old = level(start(), size() - length);
    const auto contrast = [&](std::size_t first) {
      return sign * (mean(first, size()) - old) * std::sqrt(static_cast<double>(size() - first));
    };
    std::size_t best = size() - length;
    for (std::size_t first = best + 1; first < size(); ++first) {
      best = contrast(first) > contrast(best) ? first : best;
    }
    return best;
  }

  void test() {
    double best = 0;
    std::size_t length = 0;
    for (std::size_t window = 0;
         window < windows.size() && windows.at(window).length < size() - start(); ++window) {
      if (const double own = excess(window); std::abs(own) > std::max(std::abs(best), 1.0)) {
        best = own;
        length = windows.at(window).length;
      }
    }
    if (length > 0) {
      result_.all.push_back({likeliest_start(length, best > 0 ? 1 : -1), size() - 1, best > 0});
      starts_.push_back(result_.all.size() - 1);
      return;
    }
    // A leap that raised no alarm, and did not last, must not count as noise either.
    if (const std::size_t place = size() - 2; size() > start() + 6 && outliers_.size() > 1) {
      const double old = level(start(), place);
      const double bound = std::max(3 * noise(place).first, min_change_);
      replace(place, std::abs(values().back() - old) < bound
                         ? std::clamp(values()[place], old - bound, old + bound)
                         : values()[place]);
    }
  }

  double min_change_;
  double worse_;
  std::size_t series_;
  Alarms result_;
  std::vector<std::size_t> starts_;  ///< the alarms that stand, as places in the result
  std::vector<double> outliers_;     ///< their sizes
  std::vector<double> sums_ = {0};
  std::vector<double> squares_ = {0};
};

}  // namespace

Alarms watch(const std::vector<double>& values, double min_change, double worse,
             std::size_t series) {
  Watch watch(min_change, worse, series);
  for (const double value : values) {
    watch.add(value);
  }
  return std::move(watch).finish();
}

}  // namespace ulpgate::history

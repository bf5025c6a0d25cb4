#include "harness/history/change_points.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <set>
#include <span>

#include "harness/runs/statistics.h"

namespace ulpgate::history {
namespace {

using Values = std::vector<double>;

constexpr std::size_t min_run = 3;
constexpr std::size_t longest_window = 128;  // which keeps the work linear
constexpr double false_alarms = 0.004;       // for a whole series

double median_of(std::span<const double> values) {
  return runs::median({values.begin(), values.end()});
}

/// From the steps between neighbours, without those that are shifts or outliers.
double noise_of(std::span<const double> values) {
  Values steps;
  for (std::size_t place = 1; place < values.size(); ++place) {
    steps.push_back(std::abs(values[place] - values[place - 1]));
  }
  std::ranges::sort(steps);
  double limit = std::min(12 * steps[steps.size() / 2], 4 * steps[(steps.size() - 1) * 3 / 4]);
  // A time in whole milliseconds mostly stands still, and now and then flickers by one.
  if (const auto moved = std::ranges::upper_bound(steps, 0.0); limit == 0 && moved != steps.end()) {
    const auto flickers = std::ranges::upper_bound(steps, 2.5 * *moved) - moved;
    limit = flickers >= 3 && 10 * flickers >= std::ssize(steps) ? 2.5 * *moved : 0;
  }
  steps.erase(std::ranges::upper_bound(steps, limit), steps.end());
  for (double& step : steps) {
    step *= step / 2;
  }
  return std::sqrt(runs::mean(steps));
}

/// What lasts for less than three values, and lies far from its neighbours, takes their median.
Values without_outliers(const Values& values, double noise) {
  Values result = values;
  for (std::size_t place = 0; place < values.size(); ++place) {
    const std::size_t first = std::min(place - std::min<std::size_t>(place, 2), values.size() - 5);
    const double usual = median_of(std::span(values).subspan(first, 5));
    result[place] = std::abs(values[place] - usual) > 4 * noise ? usual : values[place];
  }
  return result;
}

class Levels {
 public:
  Levels(const Values& values, double min_share)
      : raw_(values),
        noise_(noise_of(values)),
        values_(without_outliers(values, noise_)),
        min_share_(min_share) {
    const auto size = static_cast<double>(values.size());
    threshold_ = runs::student_t(0.6 * (size - 1), false_alarms / size);
    for (const double value : values_) {
      sums_.push_back(sums_.back() + (value - values_.front()));
    }
  }

  /// The difference between the means on the two sides of `place`, times the root of its weight.
  [[nodiscard]] double contrast(std::size_t first, std::size_t place, std::size_t last) const {
    const auto left = static_cast<double>(place - first);
    const auto right = static_cast<double>(last - place);
    return std::abs((sums_[last] - sums_[place]) / right - (sums_[place] - sums_[first]) / left) *
           std::sqrt(left * right / (left + right));
  }

  [[nodiscard]] std::size_t best_place(std::size_t first, std::size_t last) const {
    std::size_t best = first + min_run;
    for (std::size_t place = best + 1; place + min_run <= last; ++place) {
      best = contrast(first, place, last) > contrast(first, best, last) ? place : best;
    }
    return best;
  }

  [[nodiscard]] ChangePoint change_at(std::size_t first, std::size_t place,
                                      std::size_t last) const {
    return {place, median_of(std::span(values_).subspan(first, place - first)),
            median_of(std::span(values_).subspan(place, last - place))};
  }

  [[nodiscard]] bool is_change(std::size_t first, std::size_t place, std::size_t last) const {
    if (contrast(first, place, last) <= threshold_ * noise_) {
      return false;
    }
    const ChangePoint change = change_at(first, place, last);
    // A few outliers that fall close together are no shift, so a short stretch must be unbroken.
    const auto holds = [&](std::size_t from, std::size_t to, double own, double other) {
      return to - from > 2 * min_run || from == 0 ||
             std::ranges::all_of(std::span(raw_).subspan(from, to - from), [&](double value) {
               return std::abs(value - own) < std::abs(value - other);
             });
    };
    return holds(first, place, change.before, change.after) &&
           holds(place, last, change.after, change.before) &&
           std::abs(change.after - change.before) >
               std::max(min_share_ * std::abs(change.before), noise_);
  }

 private:
  Values raw_;
  double noise_;
  Values values_;
  double min_share_;
  double threshold_ = 0;
  Values sums_ = {0};
};

}  // namespace

std::vector<ChangePoint> change_points(const Values& values, double min_share) {
  if (values.size() < 2 * min_run) {
    return {};
  }
  const Levels series(values, min_share);
  // Overlapping windows of all lengths. The shortest that shows a shift holds no second one.
  std::set<std::size_t> bounds = {0, values.size()};
  for (std::size_t length = 2 * min_run; length < 2 * std::min(values.size(), longest_window);
       length += length / 2) {
    std::vector<std::pair<double, std::array<std::size_t, 3>>> found;
    for (std::size_t first = 0; first + 2 * min_run <= values.size(); first += length / 6) {
      const std::size_t last = std::min(first + length, *bounds.upper_bound(first));
      const std::size_t place = series.best_place(first, last);
      if (place + min_run <= last && series.is_change(first, place, last)) {
        found.push_back({series.contrast(first, place, last), {first, place, last}});
      }
    }
    std::ranges::sort(found, std::greater());
    for (const auto& [contrast, window] : found) {
      if (*bounds.upper_bound(window[0]) >= window[2]) {
        bounds.insert(window[1]);
      }
    }
  }
  // Each must also stand between its neighbours.
  std::vector<ChangePoint> changes;
  for (auto bound = std::next(bounds.begin()); *bound < values.size(); ++bound) {
    const std::size_t first = std::max(changes.empty() ? 0 : changes.back().place,
                                       *bound - std::min(*bound, longest_window));
    const std::size_t last = std::min(*std::next(bound), *bound + longest_window);
    if (const std::size_t place = series.best_place(first, last);
        series.is_change(first, place, last)) {
      changes.push_back(series.change_at(first, place, last));
    }
  }
  return changes;
}

std::size_t length_of_jump(const Values& values, double min_share) {
  constexpr std::size_t longest = 5;
  constexpr double plain_jump = 0.5;  // which needs no measure of the noise
  for (std::size_t length = 1; length <= longest && length < values.size(); ++length) {
    const std::size_t earlier = values.size() - length;
    const std::span<const double> before =
        std::span(values).first(earlier).last(std::min<std::size_t>(earlier, 30));
    const double limit =
        before.size() < 5
            ? std::max(plain_jump * std::abs(before.back()), 4 * runs::deviation(before))
            : std::max(min_share * std::abs(before.back()),
                       runs::student_t(0.6 * static_cast<double>(before.size()), 1e-5) *
                           noise_of(before));
    const double level =
        std::max(median_of(before.last(std::min<std::size_t>(before.size(), 5))), before.back());
    if (std::ranges::min(std::span(values).last(length)) > level + limit) {
      return length;
    }
  }
  return 0;
}

}  // namespace ulpgate::history

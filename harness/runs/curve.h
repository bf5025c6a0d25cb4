#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <vector>

namespace ulpgate::runs {

using Step = std::int64_t;

struct Point {
  Step step;
  double value;

  bool operator==(const Point&) const = default;
};

/// One value for each step. Evenly spaced steps take no room, so a point costs 8 bytes.
class Curve {
 public:
  /// If the step is there already, as after a restart, the last value wins.
  void set(Step step, double value);
  void scale(double factor);
  /// Call it after the last set(), and before reading.
  void settle();

  [[nodiscard]] std::size_t size() const { return values_.size() + stragglers_.size(); }
  [[nodiscard]] bool empty() const { return size() == 0; }
  /// In the order of their steps.
  [[nodiscard]] Point operator[](std::size_t place) const;
  [[nodiscard]] Point back() const { return (*this)[size() - 1]; }
  [[nodiscard]] std::optional<double> at(Step step) const;
  /// The usual distance between its steps, which is their median. 1 if it has fewer than two.
  [[nodiscard]] Step stride() const;
  [[nodiscard]] std::vector<Point> points() const;
  /// Whether its steps went back by half or more, as when one log holds two runs.
  [[nodiscard]] bool has_rewound() const { return has_rewound_; }

 private:
  struct Stretch {
    Step first;
    Step stride;
    std::size_t place;
  };

  [[nodiscard]] std::optional<std::size_t> place_of(Step step) const;

  std::vector<Stretch> stretches_;
  std::deque<double> values_;
  std::map<Step, double> stragglers_;  ///< new steps that came out of order
  Step last_ = 0;
  bool has_rewound_ = false;
};

/// The time of each step from a clock that runs on. It skips where the clock is reset.
Curve differences_of(const Curve& clock);

}  // namespace ulpgate::runs

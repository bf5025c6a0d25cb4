#include "harness/runs/curve.h"

#include <algorithm>

namespace ulpgate::runs {

void Curve::set(Step step, double value) {
  if (!values_.empty() && step <= last_) {
    has_rewound_ =
        has_rewound_ || (values_.size() > 2 && step - stretches_.front().first < last_ - step);
    const std::optional<std::size_t> place = place_of(step);
    (place ? values_[*place] : stragglers_[step]) = value;
    return;
  }
  if (!values_.empty() && stretches_.back().place + 1 == values_.size()) {
    stretches_.back().stride = step - last_;
  } else if (values_.empty() || stretches_.back().stride != step - last_) {
    stretches_.push_back({step, 1, values_.size()});
  }
  values_.push_back(value);
  last_ = step;
}

void Curve::scale(double factor) {
  settle();
  for (double& value : values_) {
    value *= factor;
  }
}

void Curve::settle() {
  if (stragglers_.empty()) {
    return;
  }
  Curve merged;
  auto straggler = stragglers_.begin();
  for (std::size_t place = 0; place < values_.size(); ++place) {
    const Point point = (*this)[place];
    for (; straggler != stragglers_.end() && straggler->first < point.step; ++straggler) {
      merged.set(straggler->first, straggler->second);
    }
    merged.set(point.step, point.value);
  }
  merged.has_rewound_ = has_rewound_;
  *this = std::move(merged);
}

Point Curve::operator[](std::size_t place) const {
  const Stretch& stretch = *--std::ranges::upper_bound(stretches_, place, {}, &Stretch::place);
  return {stretch.first + static_cast<Step>(place - stretch.place) * stretch.stride,
          values_[place]};
}

std::optional<std::size_t> Curve::place_of(Step step) const {
  const auto next = std::ranges::upper_bound(stretches_, step, {}, &Stretch::first);
  if (next == stretches_.begin()) {
    return std::nullopt;
  }
  const Stretch& stretch = *std::prev(next);
  const Step distance = step - stretch.first;
  const std::size_t place = stretch.place + static_cast<std::size_t>(distance / stretch.stride);
  const std::size_t end = next == stretches_.end() ? values_.size() : next->place;
  return distance % stretch.stride == 0 && place < end ? std::optional(place) : std::nullopt;
}

std::optional<double> Curve::at(Step step) const {
  const std::optional<std::size_t> place = place_of(step);
  return place ? std::optional(values_[*place]) : std::nullopt;
}

std::vector<Point> Curve::points() const {
  std::vector<Point> result;
  result.reserve(size());
  for (std::size_t place = 0; place < size(); ++place) {
    result.push_back((*this)[place]);
  }
  return result;
}

Step Curve::stride() const {
  std::vector<Step> distances;
  const std::size_t skip = size() / 1000 + 1;  // a sample is enough
  for (std::size_t place = 1; place < size(); place += skip) {
    distances.push_back((*this)[place].step - (*this)[place - 1].step);
  }
  std::ranges::sort(distances);
  return distances.empty() ? 1 : distances[distances.size() / 2];
}

Curve differences_of(const Curve& clock) {
  Curve times;
  for (std::size_t i = 1, last = 0; i < clock.size(); ++i) {
    const Point before = clock[last];
    const Point now = clock[i];
    if (now.value > before.value) {
      times.set(now.step, (now.value - before.value) / static_cast<double>(now.step - before.step));
    }
    // A clock in whole seconds stands still for some steps.
    last = now.value == before.value ? last : i;
  }
  return times;
}

}  // namespace ulpgate::runs

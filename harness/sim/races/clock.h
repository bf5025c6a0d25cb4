#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace ulpgate::sim {

/// A vector clock: all the work that is known to be done at some point. Work lies on chains, in
/// each of which one operation is ordered after the other, and this counts the steps along each.
class Clock {
 public:
  [[nodiscard]] std::uint64_t on(std::size_t chain) const {
    return chain < steps_.size() ? steps_[chain] : 0;
  }
  void advance(std::size_t chain, std::uint64_t step) {
    steps_.resize(std::max(steps_.size(), chain + 1));
    steps_[chain] = std::max(steps_[chain], step);
  }
  void join(const Clock& other) {
    for (std::size_t chain = other.steps_.size(); chain-- > 0;) {
      advance(chain, other.steps_[chain]);
    }
  }

 private:
  std::vector<std::uint64_t> steps_;
};

}  // namespace ulpgate::sim

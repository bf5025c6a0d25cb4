#include "harness/verdict/judgement.h"

#include <algorithm>

namespace ulpgate {
namespace {

constexpr std::size_t kept = 3;  // worst elements

}  // namespace

Points contract_of(const Rule& rule, const Op& op) {
  Points points;
  for (const Point& point : op.points) {
    if ((point.allowed_by_default || rule.allow.contains(point.name)) &&
        !rule.forbid.contains(point.name)) {
      points.insert(point.name);
    }
  }
  return points;
}

void WorstElements::offer(Index flat, double badness) {
  if (badness == 0 || (list_.size() == kept && badness < list_.back().badness)) {
    return;
  }
  const auto rank = [](const WrongElement& element) {
    return std::pair(-element.badness, element.flat);
  };
  const WrongElement element{flat, badness};
  list_.insert(std::ranges::upper_bound(list_, rank(element), std::less(), rank), element);
  list_.resize(std::min(list_.size(), kept));
}

bool WorstElements::has_room_for(double badness) const {
  return list_.size() < kept || badness > list_.back().badness;
}

void WorstElements::merge(const WorstElements& other) {
  for (const WrongElement& element : other.list_) {
    offer(element.flat, element.badness);
  }
}

}  // namespace ulpgate

#include "harness/verdict/judgement.h"

#include <algorithm>

namespace ulpgate {
namespace {

constexpr std::size_t kept = 3;  // worst elements

double ratio(Index part, Index whole) {
  return whole == 0 ? 0 : static_cast<double>(part) / static_cast<double>(whole);
}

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

Accuracy& Accuracy::operator+=(const Accuracy& other) {
  elements += other.elements;
  correctly_rounded += other.correctly_rounded;
  non_finite += other.non_finite;
  std::ranges::transform(histogram, other.histogram, histogram.begin(), std::plus());
  max_ulp = std::max(max_ulp, other.max_ulp);
  outward_error += other.outward_error;
  ulps += other.ulps;
  return *this;
}

double Accuracy::correct_share() const {
  return ratio(correctly_rounded, elements);
}

double RecipeMatch::share() const {
  return ratio(equal, elements);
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

const RecipeMatch* nearest_recipe(const std::vector<RecipeMatch>& matches) {
  const auto best = std::ranges::max_element(matches, std::less(), [](const RecipeMatch& match) {
    return std::pair(match.followed, match.equal);
  });
  return best == matches.end() ? nullptr : &*best;
}

}  // namespace ulpgate

#include "harness/results/figures.h"

#include <algorithm>

namespace ulpgate {
namespace {

double ratio(std::int64_t part, std::int64_t whole) {
  return whole == 0 ? 0 : static_cast<double>(part) / static_cast<double>(whole);
}

}  // namespace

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

const RecipeMatch* nearest_recipe(const std::vector<RecipeMatch>& matches) {
  const auto best = std::ranges::max_element(matches, std::less(), [](const RecipeMatch& match) {
    return std::pair(match.followed, match.equal);
  });
  return best == matches.end() ? nullptr : &*best;
}

Figures& Figures::operator+=(const Figures& other) {
  if (!other.is_measured()) {
    return *this;
  }
  accuracy += other.accuracy;
  budget_used = std::max(budget_used, other.budget_used);
  if (other.resolution > 0 && (resolution == 0 || other.resolution < resolution)) {
    resolution = other.resolution;
  }
  for (const RecipeMatch& match : other.recipes) {
    const auto total = std::ranges::find(recipes, match.name, &RecipeMatch::name);
    if (total == recipes.end()) {
      recipes.push_back(match);
    } else {
      *total = {match.name, total->equal + match.equal, total->elements + match.elements,
                total->followed && match.followed};
    }
  }
  if (other.from_simulator) {
    from_simulator = from_simulator.value_or(Difference()) + *other.from_simulator;
  }
  moved += other.moved;
  return *this;
}

}  // namespace ulpgate

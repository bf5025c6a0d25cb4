// Runs pass or fail. Good commits fail at one unknown rate, and bad commits at a higher one.

#include <algorithm>
#include <array>
#include <cmath>

#include "harness/bisect/model/posterior.h"

namespace ulpgate::bisect {
namespace {

struct Rate {
  double value;
  double prior;
};

constexpr std::array<Rate, 5> good_rates = {
    {{0, 0.88}, {0.03, 0.04}, {0.1, 0.04}, {0.2, 0.03}, {0.35, 0.01}}};
constexpr std::array<Rate, 8> bad_rates = {{{1, 0.72},
                                            {0.9, 0.04},
                                            {0.8, 0.04},
                                            {0.65, 0.04},
                                            {0.5, 0.04},
                                            {0.35, 0.04},
                                            {0.2, 0.04},
                                            {0.1, 0.04}}};
/// If nothing changed.
constexpr std::array<Rate, 9> common_rates = {{{0, 0.4},
                                               {1, 0.39},
                                               {0.03, 0.03},
                                               {0.1, 0.03},
                                               {0.2, 0.03},
                                               {0.35, 0.03},
                                               {0.5, 0.03},
                                               {0.7, 0.03},
                                               {0.9, 0.03}}};

struct Tally {
  double passes = 0;
  double failures = 0;

  void add(const Reading& reading) { ++(reading.value > 0 ? failures : passes); }

  [[nodiscard]] double weight(const Rate& rate, bool is_flaky) const {
    constexpr double doubt = 0.05;
    return rate.prior * (is_flaky && rate.value == 1 ? doubt : 1) * std::pow(rate.value, failures) *
           std::pow(1 - rate.value, passes);
  }
};

double weight_of(const Tally& good, const Tally& bad, bool is_flaky) {
  double sum = 0;
  for (const Rate& low : good_rates) {
    for (const Rate& high : bad_rates) {
      if (high.value >= 2 * low.value) {
        sum += good.weight(low, is_flaky) * bad.weight(high, is_flaky);
      }
    }
  }
  return sum;
}

}  // namespace

Posterior rate_posterior(const Evidence& evidence, const std::vector<Group>& groups) {
  Tally all;
  for (const Reading& reading : evidence.readings) {
    all.add(reading);
  }
  double total = 0;
  for (const Rate& rate : common_rates) {
    total += all.weight(rate, evidence.is_flaky);
  }
  Posterior posterior;
  for (std::size_t group = 0; group < groups.size(); ++group) {
    if (std::ranges::count(groups[group].reach, true) == 0) {
      continue;
    }
    Tally good;
    Tally bad;
    for (std::size_t run = 0; run < evidence.readings.size(); ++run) {
      (groups[group].reach[run] == evidence.seeks_fix() ? good : bad).add(evidence.readings[run]);
    }
    const double weight = groups[group].weight * weight_of(good, bad, evidence.is_flaky);
    const double change = bad.failures / std::max(bad.failures + bad.passes, 1.0) -
                          good.failures / std::max(good.failures + good.passes, 1.0);
    posterior.hypotheses.push_back({weight, {{group, change}}});
    total += weight;
    if (good.failures == 0 && bad.passes == 0 && !evidence.is_flaky) {
      posterior.spotless.push_back(group);
    }
  }
  for (Hypothesis& hypothesis : posterior.hypotheses) {
    hypothesis.probability /= total;
    posterior.ends_differ += hypothesis.probability;
  }
  return posterior;
}

}  // namespace ulpgate::bisect

// From one number for each run to a probability for each group of candidates. docs/bisect.md gives
// the reasoning.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "harness/bisect/space/graph.h"

namespace ulpgate::bisect {

/// What one run showed of one metric. Higher is worse.
struct Reading {
  Node node = 0;
  double value = 0;
  std::string machine{};
  int invocation = 0;  ///< counts the times that the bisection was started
};

struct Evidence {
  Node good = 0;
  Node bad = 0;
  std::vector<Reading> readings{};  ///< in the order in which they were taken
  std::set<Node> skipped{};         ///< tried, and gave no reading
  bool is_binary = false;           ///< 1 is a failure, and 0 a pass
  bool is_flaky = false;            ///< the user says that a failure may not repeat
  bool drifts = false;              ///< it depends on the machine, and on the time of day
  double min_change = 0;            ///< between the ends, to count as a regression
  double min_share = 0;             ///< of that change, for one commit to be named
  double largest_harmless = 0;      ///< a change that need not be ruled out, if above `min_change`
  double min_step = 0;              ///< or else this much, if it is not 0

  std::set<Node> built{};  ///< those that could run now with no build
  double build_cost = 0;   ///< of any other, in runs

  /// The bad end is the older one, so the culprit is the commit that fixed it.
  [[nodiscard]] bool seeks_fix() const { return bad < good; }

  [[nodiscard]] std::vector<double> values_at(Node node) const {
    std::vector<double> values;
    for (const Reading& reading : readings) {
      if (reading.node == node) {
        values.push_back(reading.value);
      }
    }
    return values;
  }
};

/// A change that is large enough to name, made by one of a group's nodes.
struct Shift {
  std::size_t group = 0;
  double size = 0;
};

struct Hypothesis {
  double probability = 0;
  std::vector<Shift> shifts;  ///< in the order of their groups
};

struct Posterior {
  std::vector<Hypothesis> hypotheses;
  double ends_differ = 0;  ///< the probability
  double noise = 0;        ///< the standard deviation of a reading
  double freedom = 0;      ///< the degrees of freedom of `noise`
  /// Of passes and failures: one group explains all of them, with no luck.
  std::vector<std::size_t> spotless;
};

/// `groups` are those of the readings' nodes, one for each reading.
Posterior level_posterior(const Evidence& evidence, const std::vector<Group>& groups);
Posterior rate_posterior(const Evidence& evidence, const std::vector<Group>& groups);

}  // namespace ulpgate::bisect

// The search for one metric's culprits. Its next step depends on the evidence alone, so a search
// that is started again from its journal goes on where it stopped.
#pragma once

#include <cstdint>

#include "harness/bisect/model/posterior.h"

namespace ulpgate::bisect {

/// A culprit, or several nodes that cannot be told apart.
struct Suspect {
  std::vector<Node> nodes;
  double confidence = 0;
  double size = 0;  ///< in the readings' unit
};

enum class Stage : std::uint8_t {
  ends,       ///< it is not yet clear whether they differ
  undecided,  ///< and no affordable number of runs would make it so
  same,       ///< they do not
  searching,  ///< they do
  spread,     ///< they do, and no node has a large share in it
  done,
};

struct NextStep {
  Stage stage = Stage::ends;
  std::vector<Node> probes{};
  std::vector<Suspect> suspects{};
  std::vector<Node> candidates{};  ///< for the next culprit, the likeliest first
  int expected_runs = 0;
  double ends_differ = 0;  ///< the probability
  double change = 0;       ///< the bad end's mean reading less the good end's
  double largest_change = 0;
  double noise = 0;  ///< the standard deviation of a reading
};

/// The runs that a search with no noise may take: log2(N) + 6.
std::size_t noiseless_runs(const Graph& graph);

/// `width` is the number of runs that can be made at once.
NextStep choose_next_step(const Graph& graph, const Evidence& evidence, std::size_t width);

}  // namespace ulpgate::bisect

#include "harness/bisect/model/split.h"

#include <algorithm>
#include <cmath>

namespace ulpgate::bisect {
namespace {

/// What running each node is worth, apart from where it lies.
std::vector<double> worth_of(const Graph& graph, const Evidence& evidence) {
  std::vector<int> runs(graph.size());
  for (const Reading& reading : evidence.readings) {
    ++runs[reading.node];
  }
  std::vector<double> worth(graph.size());
  for (Node node = 0; node < graph.size(); ++node) {
    // A repeat also shows the noise. But an answer must not rest on one node alone.
    worth[node] = runs[node] == 0 ? 1 : 1.1 / (1 + 0.05 * runs[node]);
    worth[node] *= graph.weights[node] < 1 ? 0.999 : 1;
    worth[node] /= evidence.built.contains(node) ? 1 : 1 + evidence.build_cost;
  }
  // Broken commits come in stretches, which end at a node that worked.
  for (const Node skipped : evidence.skipped) {
    worth[skipped] = 0;
    for (const Node step : {Node{1}, ~Node{0}}) {
      double distance = 1;
      for (Node node = skipped + step; node < graph.size() && runs[node] == 0; node += step) {
        worth[node] *= 1 - 0.8 / std::sqrt(distance++);
        if (evidence.skipped.contains(node)) {
          break;
        }
      }
    }
  }
  return worth;
}

}  // namespace

std::vector<Node> best_splits(const Graph& graph, const Evidence& evidence,
                              const std::vector<double>& mass, std::size_t count) {
  constexpr double rounding = 1e-11;
  const std::vector<double> before = ancestor_sums(graph, mass);
  const std::vector<double> worth = worth_of(graph, evidence);
  std::vector<Node> chosen;
  for (std::size_t part = 1; part <= count; ++part) {
    const double aim = static_cast<double>(part) / static_cast<double>(count + 1);
    double best = 0;
    Node best_node = 0;
    for (Node node = 0; node < graph.size(); ++node) {
      const double evenness = std::min(before[node] / aim, (1 - before[node]) / (1 - aim));
      if (evenness > rounding && evenness * worth[node] > best &&
          std::ranges::count(chosen, node) == 0) {
        best = evenness * worth[node];
        best_node = node;
      }
    }
    if (best > 0) {
      chosen.push_back(best_node);
    }
  }
  return chosen;
}

}  // namespace ulpgate::bisect

#include "harness/bisect/space/graph.h"

#include <algorithm>
#include <numeric>
#include <unordered_map>

namespace ulpgate::bisect {

std::size_t Graph::candidates() const {
  return static_cast<std::size_t>(
      std::ranges::count_if(weights, [](double each) { return each >= 1; }));
}

Graph chain(std::size_t size) {
  Graph graph{{{}}, {0}};
  for (Node node = 1; node < size; ++node) {
    graph.parents.push_back({node - 1});
    graph.weights.push_back(1);
  }
  return graph;
}

std::vector<bool> ancestry(const Graph& graph, Node node) {
  std::vector<bool> found(graph.size());
  found[node] = true;
  for (Node child = node; child > 0; --child) {
    if (found[child]) {
      for (const Node parent : graph.parents[child]) {
        found[parent] = true;
      }
    }
  }
  return found;
}

std::vector<double> ancestor_sums(const Graph& graph, const std::vector<double>& mass) {
  std::vector<double> sums = mass;
  for (Node node = 0; node < graph.size(); ++node) {
    if (graph.parents[node].size() == 1) {
      sums[node] += sums[graph.parents[node].front()];
    } else if (!graph.parents[node].empty()) {
      const std::vector<bool> ancestors = ancestry(graph, node);
      for (Node other = 0; other < node; ++other) {
        sums[node] += ancestors[other] ? mass[other] : 0;
      }
    }
  }
  return sums;
}

std::vector<Group> groups_of(const Graph& graph, const std::vector<Node>& measured) {
  std::vector<std::vector<bool>> ancestors;
  ancestors.reserve(measured.size());
  for (const Node node : measured) {
    ancestors.push_back(ancestry(graph, node));
  }
  const double total = std::reduce(graph.weights.begin(), graph.weights.end());
  std::vector<Group> groups;
  std::unordered_map<std::vector<bool>, std::size_t> places;
  std::vector<bool> reach(measured.size());
  for (Node node = 1; node < graph.size(); ++node) {
    for (std::size_t place = 0; place < measured.size(); ++place) {
      reach[place] = ancestors[place][node];
    }
    const auto [known, is_new] = places.try_emplace(reach, groups.size());
    Group& group = is_new ? groups.emplace_back(Group{{}, 0, reach}) : groups[known->second];
    group.nodes.push_back(node);
    group.weight += graph.weights[node] / total;
  }
  return groups;
}

}  // namespace ulpgate::bisect

// What is searched: commits, values or sets of settings, and which of them follow from which.
#pragma once

#include <cstddef>
#include <vector>

namespace ulpgate::bisect {

using Node = std::size_t;

/// Parents come before their children. Node 0 is the older end, and the last node the newer one.
struct Graph {
  std::vector<std::vector<Node>> parents;
  /// How likely each node is to be a culprit, before any run: 1 for an ordinary one.
  std::vector<double> weights;

  [[nodiscard]] std::size_t size() const { return parents.size(); }
  /// How many nodes are likely enough to count as candidates.
  [[nodiscard]] std::size_t candidates() const;
};

Graph chain(std::size_t size);

/// `node` and its ancestors.
std::vector<bool> ancestry(const Graph& graph, Node node);

/// For each node, the sum of `mass` over it and its ancestors.
std::vector<double> ancestor_sums(const Graph& graph, const std::vector<double>& mass);

/// Candidates that the measured nodes cannot tell apart.
struct Group {
  std::vector<Node> nodes;
  double weight = 0;        ///< its share of all the weight
  std::vector<bool> reach;  ///< for each measured node, whether it descends from these
};

/// In the order of their first nodes.
std::vector<Group> groups_of(const Graph& graph, const std::vector<Node>& measured);

}  // namespace ulpgate::bisect

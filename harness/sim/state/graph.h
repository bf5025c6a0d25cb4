// Work that is kept, to be done later and many times.
#pragma once

#include <cuda_runtime_api.h>

#include <functional>
#include <vector>

namespace ulpgate::sim {

struct Device;

/// A launch, a copy, a fill or a call of the host. It owns all that it needs.
struct Work {
  cudaGraphNodeType type = cudaGraphNodeTypeEmpty;
  std::function<void(Device&)> perform = [](Device& /*gpu*/) {};
};

using Nodes = std::vector<cudaGraphNode_t>;

struct Graph {
  struct Node {
    cudaGraphNode_t handle;
    Work work;
    Nodes after;
  };

  cudaGraphNode_t add(Work work, const Nodes& after);
  /// Null if the node is another graph's.
  Node* find(cudaGraphNode_t handle);
  /// These nodes and all that they wait for.
  Nodes with_ancestors(Nodes handles);
  /// The same graph under new handles.
  [[nodiscard]] Graph clone() const;
  /// All its nodes' work, as one. A Failure if they wait for each other in a circle.
  [[nodiscard]] Work as_work() const;

  std::vector<Node> nodes;  ///< in the order of their making, and so of their handles
};

}  // namespace ulpgate::sim

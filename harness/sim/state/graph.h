// Work that is kept, to be done later and many times.
#pragma once

#include <cuda_runtime_api.h>

#include <functional>
#include <memory>
#include <vector>

#include "harness/sim/races/operation.h"

namespace ulpgate::sim {

struct Device;

/// Whether the call that queues some work returns only when that is done.
enum class HostWait : std::uint8_t { never, without_stream, always };

/// A launch, a copy, a fill or a call of the host. It owns all that it needs.
struct Work {
  cudaGraphNodeType type = cudaGraphNodeTypeEmpty;
  /// It gives the operation its name and its footprint.
  std::function<void(Device&, Operation&)> perform = [](Device& /*gpu*/, Operation& /*own*/) {};
  HostWait host_wait = HostWait::never;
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
  /// Of an executable graph, whose launches never overlap: the end of the last.
  std::shared_ptr<Clock> last_launch{};
};

}  // namespace ulpgate::sim

#include "harness/sim/state/graph.h"

#include <algorithm>
#include <set>

#include "harness/sim/state/device.h"

namespace ulpgate::sim {

cudaGraphNode_t Graph::add(Work work, const Nodes& after) {
  require(std::ranges::all_of(after, [&](cudaGraphNode_t each) { return find(each) != nullptr; }));
  nodes.push_back({static_cast<cudaGraphNode_t>(fresh_handle()), std::move(work), after});
  return nodes.back().handle;
}

Graph::Node* Graph::find(cudaGraphNode_t handle) {
  const auto found = std::ranges::lower_bound(nodes, handle, {}, &Node::handle);
  return found != nodes.end() && found->handle == handle ? &*found : nullptr;
}

Nodes Graph::with_ancestors(Nodes handles) {
  std::set<cudaGraphNode_t> seen(handles.begin(), handles.end());
  for (std::size_t i = 0; i < handles.size(); ++i) {
    for (cudaGraphNode_t earlier : given(find(handles[i])).after) {
      if (seen.insert(earlier).second) {
        handles.push_back(earlier);
      }
    }
  }
  return handles;
}

Graph Graph::clone() const {
  Graph copy;
  std::map<cudaGraphNode_t, cudaGraphNode_t> renamed;
  for (const Node& node : nodes) {
    renamed[node.handle] = copy.add(node.work, {});
  }
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    for (cudaGraphNode_t earlier : nodes[i].after) {
      copy.nodes[i].after.push_back(renamed.at(earlier));
    }
  }
  return copy;
}

Work Graph::as_work() const {
  std::vector<Work> in_order;
  std::set<cudaGraphNode_t> placed;
  const auto is_placed = [&](cudaGraphNode_t handle) { return placed.contains(handle); };
  while (placed.size() < nodes.size()) {
    const std::size_t before = placed.size();
    for (const Node& node : nodes) {
      if (!is_placed(node.handle) && std::ranges::all_of(node.after, is_placed)) {
        placed.insert(node.handle);
        in_order.push_back(node.work);
      }
    }
    require(placed.size() > before);
  }
  return {cudaGraphNodeTypeGraph, [in_order](Device& gpu) {
            for (const Work& work : in_order) {
              gpu.perform(work);
            }
          }};
}

}  // namespace ulpgate::sim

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
  struct Stage {
    Work work;
    std::vector<std::size_t> after;
  };
  std::vector<Stage> in_order;
  std::map<cudaGraphNode_t, std::size_t> places;
  const auto is_placed = [&](cudaGraphNode_t handle) { return places.contains(handle); };
  while (places.size() < nodes.size()) {
    const std::size_t before = places.size();
    for (const Node& node : nodes) {
      if (!is_placed(node.handle) && std::ranges::all_of(node.after, is_placed)) {
        places[node.handle] = in_order.size();
        Stage& stage = in_order.emplace_back(Stage{node.work, {}});
        for (cudaGraphNode_t earlier : node.after) {
          stage.after.push_back(places.at(earlier));
        }
      }
    }
    require(places.size() > before);
  }
  const std::shared_ptr<Clock> last = last_launch ? last_launch : std::make_shared<Clock>();
  return {cudaGraphNodeTypeGraph, [in_order, last](Device& gpu, Operation& whole) {
            whole.clock.join(*last);
            const Clock start = whole.clock;
            std::vector<Clock> ends;
            for (const Stage& stage : in_order) {
              Operation part{"a graph in " + whole.stream, start};
              for (const std::size_t earlier : stage.after) {
                part.clock.join(ends[earlier]);
              }
              gpu.perform(stage.work, part);
              whole.clock.join(part.clock);
              ends.push_back(std::move(part.clock));
            }
            last->join(whole.clock);
          }};
}

}  // namespace ulpgate::sim

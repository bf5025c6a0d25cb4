// The runtime's functions that capture, build and launch graphs.
#include <algorithm>
#include <utility>

#include "harness/sim/state/work.h"

namespace ulpgate::sim {
namespace {

cudaError_t add_node(cudaGraphNode_t* node, cudaGraph_t graph, const cudaGraphNode_t* after,
                     std::size_t count, const std::function<Work(Device&)>& make_work) {
  return call([&](Device& gpu) {
    require(node != nullptr && (after != nullptr || count == 0));
    *node = gpu.context.streams.graphs.at(graph).add(make_work(gpu), Nodes(after, after + count));
  });
}

Work kernel_work(Device& gpu, const cudaKernelNodeParams& p) {
  if (p.extra != nullptr) {
    throw ptx::unsupported("the simulator lacks the `extra` arguments of a kernel node");
  }
  return launch_work(gpu, {p.func, p.gridDim, p.blockDim, p.sharedMemBytes, p.kernelParams});
}

Graph::Node& node_of(Device& gpu, cudaGraphNode_t handle) {
  for (auto& [key, graph] : gpu.context.streams.graphs) {
    if (Graph::Node* node = graph.find(handle)) {
      return *node;
    }
  }
  throw Failure(cudaErrorInvalidValue);
}

void replace_kernel(Device& gpu, Graph::Node& node, const cudaKernelNodeParams* parameters) {
  require(node.work.type == cudaGraphNodeTypeKernel);
  node.work = kernel_work(gpu, given(parameters));
}

/// The positions, in the graph, of the nodes that each node waits for.
std::vector<std::vector<std::ptrdiff_t>> topology_of(Graph& graph) {
  std::vector<std::vector<std::ptrdiff_t>> topology(graph.nodes.size());
  for (std::size_t i = 0; i < topology.size(); ++i) {
    for (cudaGraphNode_t earlier : graph.nodes[i].after) {
      topology[i].push_back(graph.find(earlier) - graph.nodes.data());
    }
  }
  return topology;
}

cudaGraphExecUpdateResult update(Graph& executable, Graph& graph) {
  const auto type_of = [](const Graph::Node& node) { return node.work.type; };
  if (topology_of(executable) != topology_of(graph)) {
    return cudaGraphExecUpdateErrorTopologyChanged;
  }
  if (!std::ranges::equal(executable.nodes, graph.nodes, {}, type_of, type_of)) {
    return cudaGraphExecUpdateErrorNodeTypeChanged;
  }
  for (std::size_t i = 0; i < graph.nodes.size(); ++i) {
    executable.nodes[i].work = graph.nodes[i].work;
  }
  return cudaGraphExecUpdateSuccess;
}

cudaStreamCaptureStatus status_of(const Capture* capture) {
  if (capture == nullptr) {
    return cudaStreamCaptureStatusNone;
  }
  return capture->is_invalidated ? cudaStreamCaptureStatusInvalidated
                                 : cudaStreamCaptureStatusActive;
}

}  // namespace

extern "C" {

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  return call([&](Device& gpu) { gpu.context.streams.begin_capture(stream, mode); });
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  return call([&](Device& gpu) {
    set_if_wanted(graph, nullptr);
    set_if_wanted(graph, gpu.context.streams.end_capture(stream));
  });
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  return call([&](Device& gpu) {
    given(status) = status_of(gpu.context.streams.at(stream).point.capture.get());
  });
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status,
                                     unsigned long long* id, cudaGraph_t* graph,
                                     const cudaGraphNode_t** tails,
#if CUDART_VERSION >= 13000
                                     const cudaGraphEdgeData** edges,
#endif
                                     std::size_t* count) {
  return call([&](Device& gpu) {
    const CapturePoint& point = gpu.context.streams.at(stream).point;
    given(status) = status_of(point.capture.get());
    set_if_wanted(id, point.capture ? point.capture->id : 0);
    set_if_wanted(graph, point.capture ? point.capture->graph : nullptr);
    set_if_wanted(tails, point.tails.data());
    set_if_wanted(count, point.tails.size());
#if CUDART_VERSION >= 13000
    set_if_wanted(edges, nullptr);
#endif
  });
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  return call([&](Device& /*gpu*/) { std::swap(given(mode), thread_capture_mode()); });
}

cudaError_t cudaGraphCreate(cudaGraph_t* graph, unsigned flags) {
  return call([&](Device& gpu) {
    require(graph != nullptr && flags == 0);
    *graph = gpu.context.streams.graphs.add({});
  });
}

cudaError_t cudaGraphClone(cudaGraph_t* clone, cudaGraph_t graph) {
  return call([&](Device& gpu) {
    auto& graphs = gpu.context.streams.graphs;
    given(clone) = graphs.add(graphs.at(graph).clone());
  });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  return call([&](Device& gpu) { gpu.context.streams.graphs.remove(graph); });
}

cudaError_t cudaGraphAddEmptyNode(cudaGraphNode_t* node, cudaGraph_t graph,
                                  const cudaGraphNode_t* after, std::size_t count) {
  return add_node(node, graph, after, count, [](Device& /*gpu*/) { return Work(); });
}

cudaError_t cudaGraphAddKernelNode(cudaGraphNode_t* node, cudaGraph_t graph,
                                   const cudaGraphNode_t* after, std::size_t count,
                                   const cudaKernelNodeParams* parameters) {
  return add_node(node, graph, after, count,
                  [&](Device& gpu) { return kernel_work(gpu, given(parameters)); });
}

cudaError_t cudaGraphAddMemcpyNode(cudaGraphNode_t* node, cudaGraph_t graph,
                                   const cudaGraphNode_t* after, std::size_t count,
                                   const cudaMemcpy3DParms* copy) {
  return add_node(node, graph, after, count,
                  [&](const Device& gpu) { return copy_work(gpu, given(copy)); });
}

cudaError_t cudaGraphAddMemcpyNode1D(cudaGraphNode_t* node, cudaGraph_t graph,
                                     const cudaGraphNode_t* after, std::size_t count, void* target,
                                     const void* source, std::size_t bytes, cudaMemcpyKind kind) {
  return add_node(node, graph, after, count, [&](const Device& gpu) {
    return copy_work(gpu, {target}, {source}, {bytes, 1, 1}, kind);
  });
}

cudaError_t cudaGraphAddMemsetNode(cudaGraphNode_t* node, cudaGraph_t graph,
                                   const cudaGraphNode_t* after, std::size_t count,
                                   const cudaMemsetParams* fill) {
  return add_node(node, graph, after, count, [&](const Device& gpu) {
    const cudaMemsetParams& f = given(fill);
    require(f.elementSize == 1 || f.elementSize == 2 || f.elementSize == 4);
    return fill_work(gpu, {f.dst, f.pitch}, {f.width * f.elementSize, f.height, 1}, f.value,
                     f.elementSize);
  });
}

cudaError_t cudaGraphAddHostNode(cudaGraphNode_t* node, cudaGraph_t graph,
                                 const cudaGraphNode_t* after, std::size_t count,
                                 const cudaHostNodeParams* parameters) {
  return add_node(node, graph, after, count, [&](Device& /*gpu*/) {
    require(given(parameters).fn != nullptr);
    return host_work([p = *parameters] { p.fn(p.userData); });
  });
}

cudaError_t cudaGraphAddChildGraphNode(cudaGraphNode_t* node, cudaGraph_t graph,
                                       const cudaGraphNode_t* after, std::size_t count,
                                       cudaGraph_t child) {
  return add_node(node, graph, after, count,
                  [&](Device& gpu) { return gpu.context.streams.graphs.at(child).as_work(); });
}

cudaError_t cudaGraphAddDependencies(cudaGraph_t handle, const cudaGraphNode_t* from,
                                     const cudaGraphNode_t* to,
#if CUDART_VERSION >= 13000
                                     const cudaGraphEdgeData* /*allowed_overlap*/,
#endif
                                     std::size_t count) {
  return call([&](Device& gpu) {
    Graph& graph = gpu.context.streams.graphs.at(handle);
    require(count == 0 || (from != nullptr && to != nullptr));
    for (std::size_t i = 0; i < count; ++i) {
      Nodes& after = given(graph.find(to[i])).after;
      require(graph.find(from[i]) != nullptr && std::ranges::count(after, from[i]) == 0);
      after.push_back(from[i]);
    }
  });
}

cudaError_t cudaGraphGetNodes(cudaGraph_t handle, cudaGraphNode_t* nodes, std::size_t* count) {
  return call([&](Device& gpu) {
    const Graph& graph = gpu.context.streams.graphs.at(handle);
    const std::size_t room = given(count);
    *count = nodes == nullptr ? graph.nodes.size() : std::min(room, graph.nodes.size());
    for (std::size_t i = 0; nodes != nullptr && i < room; ++i) {
      nodes[i] = i < *count ? graph.nodes[i].handle : nullptr;
    }
  });
}

cudaError_t cudaGraphNodeGetType(cudaGraphNode_t node, cudaGraphNodeType* type) {
  return call([&](Device& gpu) { given(type) = node_of(gpu, node).work.type; });
}

cudaError_t cudaGraphKernelNodeSetParams(cudaGraphNode_t node,
                                         const cudaKernelNodeParams* parameters) {
  return call([&](Device& gpu) { replace_kernel(gpu, node_of(gpu, node), parameters); });
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t handle,
                                 unsigned long long /*flags*/) {
  return call([&](Device& gpu) {
    const Graph& graph = gpu.context.streams.graphs.at(handle);
    std::ignore = graph.as_work();  // refuses a cycle
    given(executable) =
        gpu.context.streams.executables.add({graph.nodes, std::make_shared<Clock>()});
  });
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* executable, cudaGraph_t graph,
                                          unsigned long long flags) {
  return cudaGraphInstantiate(executable, graph, flags);
}

cudaError_t cudaGraphExecKernelNodeSetParams(cudaGraphExec_t executable, cudaGraphNode_t node,
                                             const cudaKernelNodeParams* parameters) {
  return call([&](Device& gpu) {
    Graph& graph = gpu.context.streams.executables.at(executable);
    replace_kernel(gpu, given(graph.find(node)), parameters);
  });
}

cudaError_t cudaGraphExecUpdate(cudaGraphExec_t executable, cudaGraph_t graph,
                                cudaGraphExecUpdateResultInfo* outcome) {
  return call([&](Device& gpu) {
    Streams& streams = gpu.context.streams;
    given(outcome) = {};
    outcome->result = update(streams.executables.at(executable), streams.graphs.at(graph));
    require(outcome->result == cudaGraphExecUpdateSuccess, cudaErrorGraphExecUpdateFailure);
  });
}

cudaError_t cudaGraphUpload(cudaGraphExec_t executable, cudaStream_t stream) {
  return call([&](Device& gpu) {
    gpu.context.streams.executables.at(executable);
    gpu.context.streams.at(stream);
  });
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  return call([&](Device& gpu) {
    gpu.enqueue(stream, gpu.context.streams.executables.at(executable).as_work());
  });
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  return call([&](Device& gpu) { gpu.context.streams.executables.remove(executable); });
}

}  // extern "C"
}  // namespace ulpgate::sim

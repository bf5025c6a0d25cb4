// Fences. Threads here see writes in the order in which they were made, so a fence changes no
// value. It matters to the checks.
#include "harness/ptx/hopper/opcodes.h"
#include "harness/ptx/hopper/state.h"

namespace ulpgate::ptx {
namespace {

void fence_async_proxy(Warp& warp, const Step& /*step*/) {
  warp.block->ordering->fence_proxy(warp.in_cluster);
}

void fence_for_cluster(Warp& warp, const Step& /*step*/) {
  if (warp.block->async != nullptr) {
    warp.block->ordering->release(warp.in_cluster, async_of(warp).at_fence);
  }
}

void acquire_tensor_map(Warp& warp, const Step& step) {
  for_each_lane(warp.active, [&](unsigned lane) {
    warp.block->async->unfenced_maps.erase(operand_of<Address>(warp, step, 0, lane));
  });
}

void proxy_fence(Lowering& l) {
  const std::string_view proxy =
      l.take_any({"async", "async::generic", "tensormap::generic", "alias"});
  Lowering::require(!proxy.empty());
  bool acquires = false;
  if (proxy.ends_with("::generic")) {
    acquires = l.take_any({"acquire", "release"}) == "acquire";
    l.take_any({"sync_restrict::shared::cta", "sync_restrict::shared::cluster"});
    Lowering::require(!l.take_any({"cta", "cluster", "gpu", "sys"}).empty());
  }
  if (proxy.starts_with("async") && l.take_space() != Space::global) {
    l.emit(fence_async_proxy, {}, {}).is_once = true;
  } else if (proxy.starts_with("tensormap") && acquires) {
    emit_async(l, acquire_tensor_map, {}, {whole_address(l, l.location(0, Space::generic))});
  }
}

void fence(Lowering& l) {
  if (l.take("proxy")) {
    proxy_fence(l);
    return;
  }
  l.take("mbarrier_init");
  l.take_any({"sync_restrict::shared::cta", "sync_restrict::shared::cluster"});
  const bool releases = l.take_any({"sc", "acq_rel", "acquire", "release"}) != "acquire";
  const std::string_view scope = l.take_any({"cta", "cluster", "gl", "gpu", "sys"});
  Lowering::require(!scope.empty());
  l.program().communicates |= scope != "cta" && scope != "cluster";
  if (releases && scope != "cta") {
    l.emit(fence_for_cluster, {}, {}).is_once = true;
  }
}

/// The kernel before this one has always ended here. One thread's wait counts for its cluster.
void wait_for_grid(Warp& warp, const Step& /*step*/) {
  for (Block* block : warp.block->cluster->blocks) {
    block->recorder = block->global->recorder;
  }
}

void control_dependent_grids(Lowering& l) {
  if (!l.take("launch_dependents")) {
    Lowering::require(l.take("wait"));
    l.emit(wait_for_grid, {}, {}).is_once = true;
  }
}

}  // namespace

Opcodes fence_opcodes() {
  return {{"fence", fence}, {"membar", fence}, {"griddepcontrol", control_dependent_grids}};
}

}  // namespace ulpgate::ptx

// barrier.cluster, and the addresses of other blocks' shared memory.
#include <algorithm>

#include "harness/ptx/hopper/opcodes.h"
#include "harness/ptx/hopper/state.h"
#include "harness/ptx/instructions/access.h"

namespace ulpgate::ptx {
namespace {

template <bool Releases>
void arrive_at_cluster(Warp& warp, const Step& /*step*/) {
  const Block& block = *warp.block;
  Cluster& cluster = *block.cluster;
  AsyncWarp& own = async_of(warp);
  if ((own.at_cluster_barrier & warp.active) != 0) {
    warp.fault(warp.first_lane(), Fault::Kind::illegal_instruction,
               "a thread arrives twice at a cluster barrier, with no barrier.cluster.wait between");
  }
  own.at_cluster_barrier |= warp.active;
  cluster.has_arrivals = true;
  ++cluster.events;
  if (Releases) {
    cluster.ordering.release(warp.in_cluster, cluster.arriving);
  } else {
    cluster.ordering.release(warp.in_cluster, block.async->cluster_arriving);
    Ordering::join(cluster.arriving, own.at_fence);
  }
}

void wait_at_cluster(Warp& warp, const Step& /*step*/) {
  const Block& block = *warp.block;
  warp.must_wait = (async_of(warp).at_cluster_barrier & warp.active) != 0;
  if (!warp.must_wait) {
    block.ordering->acquire(warp.in_cluster, block.cluster->passed);
    block.ordering->acquire(warp.in_cluster, block.async->cluster_passed);
  }
}

constexpr Address rank_bits = Address{0xff} << rank_shift;

void map_address(Lowering& l) {
  l.take_space();
  l.program().maps_addresses = l.program().has_async_state = true;
  const auto mapped = [](Address address, std::uint32_t rank) {
    return (address & ~rank_bits) | Address{std::min(rank, 0x7eU) + 1} << rank_shift;
  };
  l.assign(l.target(), mapped, l.source(1, l.take_type()), l.source(2));
}

Register rank_of(Lowering& l, Register address) {
  const auto rank = [](std::uint32_t low, std::uint32_t own) {
    return low >> rank_shift == 0 ? own : (low >> rank_shift) - 1;
  };
  return l.apply(rank, address, l.special("%cluster_ctarank"));
}

void get_rank(Lowering& l) {
  l.take_space();
  l.copy(l.target(), rank_of(l, l.source(1, l.take_type())));
}

}  // namespace

bool open_cluster_barrier(Cluster& cluster) {
  const auto has_all = [](const Block* block) {
    return std::ranges::all_of(block->warps, [](const Warp* warp) {
      return (warp->living & ~async_of(*warp).at_cluster_barrier) == 0;
    });
  };
  if (!cluster.has_arrivals || !std::ranges::all_of(cluster.blocks, has_all)) {
    return false;
  }
  for (const Block* block : cluster.blocks) {
    for (const Warp* warp : block->warps) {
      // A warp that has ended counts as arrived.
      if (std::exchange(async_of(*warp).at_cluster_barrier, 0) == 0) {
        cluster.ordering.release(warp->in_cluster, cluster.arriving);
      }
    }
    block->async->cluster_passed = block->async->cluster_arriving;
  }
  cluster.ordering.mark_complete(cluster.arriving, cluster.barrier_queue, 1);
  cluster.passed = cluster.arriving;
  cluster.has_arrivals = false;
  return true;
}

void lower_cluster_barrier(Lowering& l) {
  require_hopper(l);
  l.take("aligned");
  if (l.take("wait")) {
    l.take("acquire");
    emit_async(l, wait_at_cluster, {}, {}).flow = Flow::wait;
    return;
  }
  Lowering::require(l.take("arrive"));
  const bool is_relaxed = l.take_any({"release", "relaxed"}) == "relaxed";
  emit_async(l, is_relaxed ? arrive_at_cluster<false> : arrive_at_cluster<true>, {}, {});
}

bool lower_shared_test(Lowering& l) {
  const std::string_view space = l.take_any({"shared", "shared::cta"});
  if (space.empty()) {
    return false;
  }
  const auto is_own = [](Address address, std::uint32_t rank, std::uint32_t own) {
    return space_of(address) == Space::shared && rank == own;
  };
  const Register address = l.source(1, "b64");
  l.assign(l.target(), is_own, address, rank_of(l, address), l.special("%cluster_ctarank"));
  return true;
}

Opcodes cluster_opcodes() {
  return {{"mapa", map_address}, {"getctarank", get_rank}};
}

}  // namespace ulpgate::ptx

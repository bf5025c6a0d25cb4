#include "harness/ptx/exec/cluster.h"

#include <fmt/format.h>

#include <algorithm>

namespace ulpgate::ptx {

Block& resolve_shared(Block& block, Address& address, bool reaches_cluster) {
  const std::uint32_t tag = static_cast<std::uint32_t>(address) >> rank_shift;
  if (tag == 0 || tag > block.cluster->blocks.size() || !block.program->maps_addresses ||
      (!reaches_cluster && tag != block.rank + 1)) {
    return block;
  }
  address -= Address{tag} << rank_shift;
  return *block.cluster->blocks[tag - 1];
}

void visit(Warp& warp, const Step& step, unsigned lane, Block& host) {
  const Cluster& cluster = *host.cluster;
  if (host.has_ended) {
    warp.fault(lane, Fault::Kind::race,
               fmt::format("a block exits while another uses its memory: {} has ended, with no "
                           "cluster barrier or mbarrier wait that follows this access",
                           host.name()));
  }
  if (!host.options->finds_races) {
    return;
  }
  if (!cluster.ordering.knows_complete(warp.in_cluster, cluster.barrier_queue, 1)) {
    warp.fault(lane, Fault::Kind::race,
               fmt::format("{} may not have started: no cluster barrier comes before this use of "
                           "its shared memory",
                           host.name()));
  }
  host.visits.resize(cluster.blocks.size() * cluster.ordering.block_warps());
  host.visits[warp.in_cluster] = {cluster.ordering.now(), step.origin, warp.cluster_thread(lane)};
}

void check_visits_over(const Block& block) {
  for (const Touch& visit : block.visits) {
    if (std::ranges::none_of(block.warps, [&](const Warp* warp) {
          return block.ordering->is_before(visit.time, visit.thread, warp->cluster_thread(0));
        })) {
      throw Fault(Fault::Kind::race,
                  fmt::format("a block exits while another uses its memory: no cluster barrier or "
                              "mbarrier wait lies between this access and the end of {}; {}",
                              block.name(), block.locate(visit.thread, visit.origin)));
    }
  }
}

}  // namespace ulpgate::ptx

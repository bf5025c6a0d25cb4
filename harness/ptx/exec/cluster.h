// What the blocks of a cluster share. A launch without clusters has clusters of one block.
#pragma once

#include <optional>
#include <vector>

#include "harness/ptx/exec/block.h"
#include "harness/ptx/exec/warp.h"
#include "harness/ptx/sanitize/cluster_races.h"

namespace ulpgate::ptx {

struct Cluster {
  Cluster(unsigned block_count, unsigned block_warps) : ordering(block_count, block_warps) {}

  std::vector<Block*> blocks;  ///< by rank
  /// From one block's shared memory to the next, as the race finders count.
  std::uint64_t shared_stride = 0;
  Ordering ordering;
  std::optional<RaceFinder> races;
  std::optional<AsyncRaceFinder> async_races;
  std::optional<ClusterRaceFinder> cluster_races;

  // For barrier.cluster.
  bool has_arrivals = false;
  Ordering::Clock arriving;
  Ordering::Clock passed;
  unsigned barrier_queue = 0;

  /// Grows with each arrival and each asynchronous operation that starts.
  std::uint64_t events = 0;

  /// `thread` is numbered through the cluster.
  [[nodiscard]] Block& block_of(unsigned thread) const {
    return *blocks[thread / warp_size / ordering.block_warps()];
  }
};

/// An address from mapa has the rank of its block, plus one, from this bit up. A block's own
/// addresses have 0 there.
inline constexpr unsigned rank_shift = 24;

/// The block whose memory a shared address names, and the address becomes that block's own. An
/// address that names none stays as it is, and so is out of bounds.
Block& resolve_shared(Block& block, Address& address, bool reaches_cluster);

/// Notes that a lane uses the memory of another block. Faults unless that is known to be running.
void visit(Warp& warp, const Step& step, unsigned lane, Block& host);

/// For a block that has ended: throws unless it knew that all visits were over.
void check_visits_over(const Block& block);

}  // namespace ulpgate::ptx

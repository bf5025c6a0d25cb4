// What a block has in flight. Every asynchronous operation reads its source when it starts, and
// completes as late as the ISA allows: when a thread waits for it.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <optional>

#include "harness/ptx/exec/cluster.h"
#include "harness/ptx/instructions/atomic_forms.h"
#include "harness/ptx/numerics/wide_product.h"

namespace ulpgate::ptx {

/// Bytes on their way, and how they meet what is in their target.
struct Payload {
  std::vector<std::byte> bytes;
  std::vector<std::byte> taint;
  const AtomicForm* reduction = nullptr;
  unsigned element_bytes = 1;
  bool flushes = false;  ///< a reduction of fp32 takes subnormals for zero

  void resize(std::size_t size) {
    bytes.resize(size);
    taint.resize(size);
  }
};

/// Where they lie in a block's shared memory: equal pieces, in their order.
struct Pieces {
  std::vector<std::uint32_t> offsets;
  unsigned bytes = 16;

  [[nodiscard]] std::size_t total_bytes() const { return offsets.size() * bytes; }
};

/// A copy into shared memory. The targets of a multicast share one.
struct Delivery {
  Payload payload;
  Pieces pieces;
  std::uint32_t origin = 0;
  unsigned thread = 0;  ///< in the cluster
  /// To overwrite what threads have stored. cuda::memcpy_async makes plain bulk copies without one.
  bool needs_fence = false;
};

struct Mbarrier {
  std::uint32_t offset = 0;
  bool is_valid = false;
  Touch init;
  std::uint32_t expected = 0;
  std::uint32_t pending = 0;
  std::uint32_t parity = 0;  ///< of the phase that is open

  // Of that phase.
  std::uint64_t expected_bytes = 0;
  std::uint64_t landed_bytes = 0;
  Touch expectation;  ///< the last expect_tx
  std::vector<std::shared_ptr<const Delivery>> in_flight;
  unsigned rounds_awaited = 0;

  /// Its phases are a queue, which a new init does not start afresh.
  unsigned queue = 0;
  std::uint32_t phases = 0;
  Ordering::Clock arriving;
  Ordering::Clock completed;
};

/// A copy into global memory.
struct PendingStore {
  struct Run {
    Address address;
    std::uint32_t start;  ///< in the payload
    std::uint32_t bytes;
  };

  const Step* step = nullptr;
  unsigned lane = 0;
  std::uint32_t group = 0;
  Payload payload{};
  std::vector<Run> runs{};
};

/// One thread's groups of those, numbered from 1.
struct BulkGroups {
  std::optional<unsigned> queue;
  std::uint32_t committed = 0;
  bool has_waited = false;
};

/// What is known of a register that wgmma's operands pass through.
struct RegisterTag {
  std::uint32_t product = 0;  ///< the wgmma whose result it holds, or 0
  std::uint32_t origin = 0;   ///< of that, or of the instruction that wrote it
  std::uint32_t fences = 0;   ///< how many the warp had run by then
};

/// The bytes of one of wgmma's factors, line by line.
struct SharedFactor {
  Payload payload;
  bool is_tainted = false;
};

/// One warp's part in its warpgroup's products, which are numbered from 1.
struct WarpProducts {
  struct Group {
    std::uint32_t last;
    Ordering::Clock clock;  ///< of all four warps, when they started that one
  };

  std::uint32_t started = 0;
  std::uint32_t committed = 0;
  std::uint32_t complete = 0;
  std::deque<Group> groups;
  std::uint32_t fences = 0;
  bool has_fence_since_wait = false;
  std::optional<std::uint32_t> unfenced_write;  ///< the origin of one to the next one's registers
  std::vector<RegisterTag> tags;
  std::uint64_t a_descriptor = 0;
  SharedFactor a;  ///< its own rows
  /// The next one's registers, and their shadows: A's four, and then the accumulator's.
  std::array<std::vector<std::uint32_t>, 2> staged;
};

struct AsyncWarp {
  // The test of an mbarrier that failed last.
  Mbarrier* awaited = nullptr;
  Touch poll;
  std::uint64_t polled_in = 0;  ///< the round

  Mask at_cluster_barrier = 0;
  Ordering::Clock at_fence;  ///< what a relaxed arrival there hands to other blocks
  std::uint32_t max_registers = 0;

  Lanes<BulkGroups> bulk_groups;
  std::vector<PendingStore> stores;
  /// The mbarriers that track its cp.async copies: the latest phase, by queue.
  std::map<unsigned, std::uint32_t> tracked_copies;
  WarpProducts products;
};

inline constexpr unsigned warpgroup_warps = 4;

struct Warpgroup {
  std::optional<unsigned> queue;
  std::uint32_t arrivals = 0;  ///< of warps at products
  std::uint32_t started = 0;
  Ordering::Clock clock;
  /// B of the latest product, and what the shadow has for it if that differs.
  WideFactor b;
  std::optional<WideFactor> shadow_b;
};

struct AsyncBlock {
  std::uint64_t round = 0;
  std::map<std::uint32_t, Mbarrier> mbarriers;  ///< by offset
  std::vector<AsyncWarp> warps;
  std::vector<Warpgroup> warpgroups;
  /// Copies from this block to another, by queue: the latest.
  std::map<unsigned, AsyncTouch> lent;
  /// Tensor maps that were changed and not yet acquired.
  std::map<Address, Touch> unfenced_maps;
  // For barrier.cluster: the part that holds within the block, even if it is relaxed.
  Ordering::Clock cluster_arriving;
  Ordering::Clock cluster_passed;

  void start(const Block& block);
  void append_state(std::string& state) const;
};

inline AsyncWarp& async_of(const Warp& warp) {
  return warp.block->async->warps[warp.number];
}

// After each round of a cluster. They return whether they did anything.
bool open_cluster_barrier(Cluster& cluster);
/// `is_quiet` says that nothing arrived or started in the round.
bool complete_awaited_copies(Block& block, bool is_quiet);

/// What is on its way to the mbarrier with that queue beyond what it expects, once a phase is over.
std::uint64_t unannounced_bytes(const Cluster& cluster, unsigned queue);
/// Whether the thread's warp has just tested an mbarrier in vain.
bool is_polling(const Block& block, unsigned thread);
/// For a cluster in which all threads wait: throws if one waits for bytes that nothing brings.
void check_no_bytes_lost(const Block& block);
/// For a cluster that is proven never to end: the finding, if it waits on mbarriers.
std::optional<Fault> stuck_mbarriers(const Cluster& cluster);

/// For a block that has ended: lands its stores, and throws if its memory is still in use.
void finish_async(Block& block);

}  // namespace ulpgate::ptx

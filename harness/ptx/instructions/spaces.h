// What the accesses of one lane and of a whole warp have in common.
#pragma once

#include "harness/ptx/exec/block.h"
#include "harness/ptx/exec/warp.h"
#include "harness/ptx/sanitize/cluster_races.h"
#include "harness/ptx/sanitize/global_races.h"
#include "harness/ptx/sanitize/race_findings.h"

namespace ulpgate::ptx {

/// Shared and local addresses are 32 bits wide, and wrap there.
inline Address to_generic(Space space, Address address) {
  return space > Space::global ? window_of(space) + (address & 0xffffffffU) : address;
}

inline Region region_of(Warp& warp, unsigned lane, Space space, Address generic) {
  const Block& block = *warp.block;
  const std::uint64_t own = lane * warp.local_bytes;
  switch (space) {
    case Space::shared:
      return block.shared;
    case Space::parameter:
      return block.parameters;
    case Space::local:
      return {window_of(space), warp.local_bytes, warp.local.data() + own,
              warp.local_taint.data() + own};
    default:
      return block.global->region_near(generic);
  }
}

inline void count(const Warp& warp, bool writes, int threads, unsigned bytes) {
  Counts& counts = warp.block->counts;
  const auto accesses = static_cast<std::uint64_t>(threads);
  (writes ? counts.stores : counts.loads) += accesses;
  (writes ? counts.bytes_stored : counts.bytes_loaded) += accesses * bytes;
}

inline Touch::Manner manner_of(const Step& step) {
  return step.is_strong ? Touch::Manner::strong : Touch::Manner::plain;
}

inline Touch touch_of(const Warp& warp, const Step& step, unsigned lane, Touch::Manner manner) {
  return {.origin = step.origin, .thread = warp.cluster_thread(lane), .manner = manner};
}

// For an access to shared memory. `offset` is as the race finders count.
inline void watch_async(Warp& warp, unsigned lane, std::uint64_t offset, unsigned bytes,
                        bool writes) {
  if (AsyncRaceFinder* races = warp.block->async_races) {
    if (const auto* earlier = races->access(warp.cluster_thread(lane), offset, bytes, writes)) {
      report_race(warp, lane, *earlier, offset, writes);
    }
  }
}

inline void watch_read(Warp& warp, unsigned lane, const Touch& touch, std::uint64_t offset,
                       unsigned bytes) {
  RaceFinder* races = warp.block->races;
  if (const Touch* earlier = races != nullptr ? races->read(touch, offset, bytes) : nullptr) {
    report_race(warp, lane, *earlier, offset, false);
  }
}

inline void watch_write(Warp& warp, unsigned lane, const Touch& touch, std::uint64_t offset,
                        unsigned bytes, bool is_new) {
  RaceFinder* races = warp.block->races;
  if (const Touch* earlier =
          races != nullptr ? races->write(touch, offset, bytes, is_new) : nullptr) {
    report_race(warp, lane, *earlier, offset, true);
  }
}

/// The block's log, if a step's accesses to global memory belong in it.
inline AccessLog* log_for(const Warp& warp, const Step& step) {
  return step.is_strong || warp.is_shadow ? nullptr : warp.block->log;
}

/// Whether the cluster's own race finder must see an access to this region of global memory.
inline bool is_watched_in_cluster(const Warp& warp, const Region& region, bool writes) {
  const ClusterRaceFinder* races = warp.block->cluster_races;
  return races != nullptr && !warp.is_shadow &&
         (races->has_stores_to(region) ||
          (races->has_several_blocks() && (writes || warp.block->log->logs_reads_of(region))));
}

/// After a strong access, through which blocks may have told each other to go on.
inline void synchronise_blocks(const Warp& warp, const Step& step) {
  if (step.space <= Space::global && !warp.is_shadow && warp.block->log != nullptr) {
    warp.block->log->synchronise();
    if (warp.block->cluster_races != nullptr) {
      warp.block->cluster_races->synchronise();
    }
  }
}

inline bool has_taint(const void* taint, std::size_t bytes) {
  std::byte any{};
  for (std::size_t i = 0; i < bytes; ++i) {
    any |= static_cast<const std::byte*>(taint)[i];
  }
  return any != std::byte{};
}

}  // namespace ulpgate::ptx

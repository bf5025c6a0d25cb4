// Finds races in which one side is an asynchronous operation: a bulk copy or a wgmma. Such an
// operation touches shared memory from its start until a thread learns, by a wait, that it is over.
// It also sees what threads have stored only after a fence.proxy.async.
#pragma once

#include <optional>
#include <string>

#include "harness/ptx/sanitize/races.h"

namespace ulpgate::ptx {

struct AsyncTouch {
  /// How a thread learns that the operation is complete.
  enum class Wait : std::uint8_t { mbarrier, wgmma, bulk_group };

  std::uint32_t number = 0;  ///< in its queue, or 0 for no touch
  std::uint32_t origin = 0;
  std::uint16_t queue = 0;
  std::uint16_t thread = 0;  ///< that started it
  Wait wait = Wait::mbarrier;
  bool writes = false;
  bool reduces = false;  ///< two such never race
};

struct AsyncRace {
  std::uint64_t offset = 0;
  /// What came earlier: an asynchronous operation, or else a thread's own access.
  std::optional<AsyncTouch> operation{};
  Touch access{};
  bool lacks_only_fence = false;
  bool is_first_write = false;  ///< so an earlier read has not waited for it
};

class AsyncRaceFinder {
 public:
  AsyncRaceFinder(std::uint64_t shared_bytes, Ordering& ordering, RaceFinder& races)
      : ordering_(ordering), races_(races), cells_(shared_bytes) {}

  void start() { cells_.clear(); }

  /// For a thread's own access. Returns an operation that it races with, or null.
  const AsyncTouch* access(unsigned thread, std::uint64_t offset, unsigned bytes, bool writes) {
    for (Cell& cell : cells_.around(offset, bytes)) {
      if (const AsyncTouch* earlier = unfinished(cell, thread / warp_size, writes)) {
        return earlier;
      }
      (writes ? cell.is_stored : cell.is_loaded) = true;
    }
    return nullptr;
  }

  [[nodiscard]] bool is_unwritten(std::uint64_t offset) {
    return cells_.at(offset).write.number == 0 && !cells_.at(offset).is_stored;
  }
  /// The queue of the copy that wrote there last, unless a thread has since.
  std::optional<unsigned> copy_that_wrote(std::uint64_t offset) {
    const Cell& cell = cells_.at(offset);
    return cell.write.number == 0 || cell.is_stored ? std::nullopt
                                                    : std::optional<unsigned>(cell.write.queue);
  }
  /// For bytes that cp.async has written, and that only a wait on an mbarrier may read.
  void hand_over(const AsyncTouch& touch, std::uint64_t offset, unsigned bytes) {
    for (Cell& cell : cells_.exactly(offset, bytes)) {
      cell.write = touch;
    }
  }

  /// Who starts an operation: `warps` warps from that of its thread, each of which must have
  /// waited for all that it depends on.
  struct Starters {
    unsigned warps = 1;
    bool needs_fence = true;
    bool is_noted = true;  ///< or else a read is only tested
  };
  /// For one that touches `bytes` bytes at each of the offsets from `start`.
  std::optional<AsyncRace> start_operation(const AsyncTouch& touch, Starters starters,
                                           std::uint64_t start,
                                           std::span<const std::uint32_t> offsets, unsigned bytes);

 private:
  struct Cell {
    AsyncTouch write;
    std::array<AsyncTouch, 4> reads;  ///< the latest of each queue
    // Whether threads have, since `write`.
    bool is_stored = false;
    bool is_loaded = false;
  };

  [[nodiscard]] bool is_complete(const AsyncTouch& touch, unsigned warp) const {
    return ordering_.knows_complete(warp, touch.queue, touch.number);
  }
  [[nodiscard]] const AsyncTouch* unfinished(const Cell& cell, unsigned warp, bool writes) const {
    for (std::size_t i = 0; writes && i < cell.reads.size() && cell.reads[i].number != 0; ++i) {
      if (!is_complete(cell.reads[i], warp)) {
        return &cell.reads[i];
      }
    }
    return is_complete(cell.write, warp) ? nullptr : &cell.write;
  }
  std::optional<AsyncRace> race_with_threads(const AsyncTouch& touch, Starters starters,
                                             std::uint64_t offset);
  [[nodiscard]] const AsyncTouch* race_with_operations(const Cell& cell, const AsyncTouch& touch,
                                                       unsigned warps) const;
  void note_read(Cell& cell, const AsyncTouch& touch) const;

  Ordering& ordering_;
  RaceFinder& races_;
  Cells<Cell> cells_;
};

}  // namespace ulpgate::ptx

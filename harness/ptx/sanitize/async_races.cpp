#include "harness/ptx/sanitize/async_races.h"

#include <algorithm>

namespace ulpgate::ptx {
namespace {

/// What cp.async wrote needs no fence in practice: Triton and CUTLASS both hand it to wgmma
/// without one. Nor does the memory of an mbarrier that a copy overwrites.
bool needs_fence(const Touch& write, const AsyncTouch& touch) {
  return write.manner != Touch::Manner::copy &&
         (write.manner != Touch::Manner::strong || !touch.writes);
}

}  // namespace

std::optional<AsyncRace> AsyncRaceFinder::race_with_threads(const AsyncTouch& touch,
                                                            Starters starters,
                                                            std::uint64_t offset) {
  const Cell& own = cells_.at(offset);
  for (const RaceFinder::Cell& cell : races_.cells(offset, cells_.width())) {
    const bool is_settled = cell.write.time < ordering_.floor() && !needs_fence(cell.write, touch);
    for (unsigned warp = 0; warp < starters.warps && !is_settled; ++warp) {
      const unsigned thread = touch.thread + warp * warp_size;
      if (!races_.is_before(cell.write, thread)) {
        return AsyncRace{.offset = offset, .access = cell.write};
      }
      if (own.is_stored && starters.needs_fence && needs_fence(cell.write, touch) &&
          !ordering_.is_fenced(cell.write.time, cell.write.thread, thread)) {
        return AsyncRace{.offset = offset, .access = cell.write, .lacks_only_fence = true};
      }
    }
    for (const Touch& read : cell.reads) {
      if (touch.writes && !races_.is_before(read, touch.thread)) {
        return AsyncRace{.offset = offset, .access = read};
      }
    }
  }
  return std::nullopt;
}

void AsyncRaceFinder::note_read(Cell& cell, const AsyncTouch& touch) const {
  auto* slot = std::ranges::find_if(cell.reads, [&](const AsyncTouch& read) {
    return read.number == 0 || read.queue == touch.queue;
  });
  if (slot == cell.reads.end()) {
    slot = std::find_if(cell.reads.begin(), cell.reads.end() - 1, [&](const AsyncTouch& read) {
      return is_complete(read, touch.thread / warp_size);
    });
  }
  *slot = touch;
}

const AsyncTouch* AsyncRaceFinder::race_with_operations(const Cell& cell, const AsyncTouch& touch,
                                                        unsigned warps) const {
  for (unsigned warp = 0; warp < warps; ++warp) {
    const AsyncTouch* earlier = unfinished(cell, touch.thread / warp_size + warp, touch.writes);
    if (earlier != nullptr && !(earlier->reduces && touch.reduces)) {
      return earlier;
    }
  }
  return nullptr;
}

std::optional<AsyncRace> AsyncRaceFinder::start_operation(const AsyncTouch& touch,
                                                          Starters starters, std::uint64_t start,
                                                          std::span<const std::uint32_t> offsets,
                                                          unsigned bytes) {
  // Neighbours were mostly written by one copy, so a read need not ask about each.
  AsyncTouch cleared;
  for (const std::uint32_t piece : offsets) {
    std::uint64_t offset = start + piece;
    for (Cell& cell : cells_.exactly(offset, bytes)) {
      const bool is_first_write = touch.writes && !cell.is_stored && cell.write.number == 0;
      if (cell.is_stored || (cell.is_loaded && touch.writes)) {
        if (std::optional<AsyncRace> race = race_with_threads(touch, starters, offset)) {
          race->is_first_write = is_first_write;
          return race;
        }
      }
      if (touch.writes || cell.write.number != cleared.number ||
          cell.write.queue != cleared.queue) {
        if (const AsyncTouch* earlier = race_with_operations(cell, touch, starters.warps)) {
          return AsyncRace{
              .offset = offset, .operation = *earlier, .is_first_write = is_first_write};
        }
        cleared = cell.write;
      }
      if (touch.writes) {
        cell = {.write = touch, .reads = {}};
      } else if (starters.is_noted) {
        note_read(cell, touch);
      }
      offset += cells_.width();
    }
  }
  return std::nullopt;
}

}  // namespace ulpgate::ptx

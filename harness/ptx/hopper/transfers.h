// How asynchronous operations read and write memory, with the checks of each side.
#pragma once

#include "harness/ptx/hopper/mbarrier.h"

namespace ulpgate::ptx {

/// The lane that starts an operation.
struct Starter {
  Warp& warp;
  const Step& step;
  unsigned lane;

  [[noreturn]] void fault(Fault::Kind kind, const std::string& message) const {
    warp.fault(lane, kind, message);
  }
};

/// Faults unless the range lies in one allocation.
void check_global(const Starter& starter, Address address, std::uint64_t bytes, bool writes);
/// Into the payload, from `start` on.
void read_global(const Starter& starter, Address address, std::uint64_t bytes, Payload& payload,
                 std::size_t start);

/// Faults unless the range lies in shared memory, and returns its owner. The address becomes an
/// offset there.
Block& check_shared(const Starter& starter, Address& address, std::uint64_t bytes,
                    unsigned alignment, bool writes);
Pieces pieces_in_a_row(Address offset, std::uint64_t bytes);
/// Faults if the operation races for any of the pieces.
void watch_pieces(const Starter& starter, const Block& owner, const Pieces& pieces,
                  const AsyncTouch& touch, AsyncRaceFinder::Starters starters);
/// Of the starter's own block. Returns whether any byte is tainted.
bool read_shared(const Starter& starter, const Pieces& pieces, Payload& payload);

/// Sends a copy on its way to the block that has the mbarrier.
void deliver(const Starter& starter, const std::shared_ptr<const Delivery>& delivery,
             MbarrierUse& barrier);
void land(Block& target, const Delivery& delivery);
void start_store(const Starter& starter, PendingStore store);
void land_store(Warp& warp, const PendingStore& store);

}  // namespace ulpgate::ptx

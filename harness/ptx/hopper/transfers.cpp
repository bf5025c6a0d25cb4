#include "harness/ptx/hopper/transfers.h"

#include <cstring>

#include "harness/ptx/instructions/access.h"
#include "harness/ptx/instructions/spaces.h"
#include "harness/ptx/sanitize/taint.h"

namespace ulpgate::ptx {
namespace {

/// Calls `body` with each part of a range that lies within one line, and its place in the range.
template <class Body>
void for_each_line(Address address, std::uint64_t bytes, Body body) {
  for (std::uint64_t done = 0; done < bytes;) {
    const std::uint64_t part = std::min(bytes - done, line_bytes - (address + done) % line_bytes);
    body(address + done, static_cast<unsigned>(part), done);
    done += part;
  }
}

/// Combines the payload's bytes from `start` on with what is in a target.
void reduce_into(const Payload& payload, std::size_t start, std::size_t bytes, std::byte* values,
                 std::byte* taint) {
  const AtomicForm::Update update =
      payload.flushes ? payload.reduction->in_global_memory : payload.reduction->update;
  const unsigned size = payload.element_bytes;
  const auto element = [size](const std::byte* place) {
    std::uint64_t bits = 0;
    std::memcpy(&bits, place, size);
    return bits;
  };
  for (std::size_t at = 0; at < bytes; at += size) {
    const std::uint64_t old = element(values + at);
    const std::uint64_t given = element(&payload.bytes[start + at]);
    const std::uint64_t old_taint = element(taint + at);
    const std::uint64_t given_taint = element(&payload.taint[start + at]);
    const std::uint64_t value = update(old, given, 0);
    const std::uint64_t differences = (old_taint | given_taint) == 0 ? 0 : ~std::uint64_t{0};
    std::memcpy(values + at, &value, size);
    std::memcpy(taint + at, &differences, size);
  }
}

}  // namespace

void check_global(const Starter& starter, Address address, std::uint64_t bytes, bool writes) {
  LaneAccess access(starter.warp, starter.step, starter.lane, Space::global, address,
                    static_cast<unsigned>(bytes), 1);
  access.is_counted = false;
  access.check(writes);
}

void read_global(const Starter& starter, Address address, std::uint64_t bytes, Payload& payload,
                 std::size_t start) {
  for_each_line(address, bytes, [&](Address from, unsigned part, std::uint64_t done) {
    if (LaneAccess(starter.warp, starter.step, starter.lane, Space::global, from, part, 1)
            .read(&payload.bytes[start + done], &payload.taint[start + done])) {
      note_taint(starter.warp, starter.step, starter.lane, "global memory");
    }
  });
}

Block& check_shared(const Starter& starter, Address& address, std::uint64_t bytes,
                    unsigned alignment, bool writes) {
  const LaneAccess access(starter.warp, starter.step, starter.lane, Space::shared, address,
                          static_cast<unsigned>(std::min<std::uint64_t>(bytes, UINT32_MAX)),
                          alignment);
  access.check(writes);
  address = access.offset();
  return access.owner();
}

Pieces pieces_in_a_row(Address offset, std::uint64_t bytes) {
  Pieces pieces;
  for (std::uint64_t done = 0; done < bytes; done += pieces.bytes) {
    pieces.offsets.push_back(static_cast<std::uint32_t>(offset + done));
  }
  return pieces;
}

void watch_pieces(const Starter& starter, const Block& owner, const Pieces& pieces,
                  const AsyncTouch& touch, AsyncRaceFinder::Starters starters) {
  if (owner.async_races == nullptr) {
    return;
  }
  if (const auto race = owner.async_races->start_operation(touch, starters, owner.shared_start,
                                                           pieces.offsets, pieces.bytes)) {
    report_race(starter.warp, starter.lane, *race, touch);
  }
}

bool read_shared(const Starter& starter, const Pieces& pieces, Payload& payload) {
  constexpr std::size_t piece_bytes = 16;
  const Block& block = *starter.warp.block;
  payload.resize(pieces.total_bytes());
  for (std::size_t start = 0; const std::uint32_t offset : pieces.offsets) {
    std::memcpy(&payload.bytes[start], block.shared.host + offset, piece_bytes);
    std::memcpy(&payload.taint[start], block.shared.taint + offset, piece_bytes);
    start += piece_bytes;
  }
  if (!block.options->finds_uninitialised) {
    std::ranges::fill(payload.taint, std::byte{0});
  }
  const bool is_tainted = has_taint(payload.taint.data(), payload.taint.size());
  if (is_tainted) {
    note_taint(starter.warp, starter.step, starter.lane, "shared memory");
  }
  return is_tainted;
}

void deliver(const Starter& starter, const std::shared_ptr<const Delivery>& delivery,
             MbarrierUse& barrier) {
  const Block& target = barrier.owner();
  const Pieces& pieces = delivery->pieces;
  AsyncTouch touch = barrier.touch_for_copy(/*writes=*/true);
  touch.reduces = delivery->payload.reduction != nullptr;
  watch_pieces(starter, target, pieces, touch, {.needs_fence = delivery->needs_fence});
  // The race finder sees any use before it lands. Without one, such a use gives NaN.
  if (!touch.reduces && target.async_races == nullptr) {
    for (const std::uint32_t offset : pieces.offsets) {
      std::fill_n(target.shared.host + offset, pieces.bytes, unset);
      std::fill_n(target.shared.taint + offset, pieces.bytes, unset);
    }
  }
  barrier.expect_copy(delivery);
}

void land(Block& target, const Delivery& delivery) {
  const Payload& payload = delivery.payload;
  const unsigned bytes = delivery.pieces.bytes;
  for (std::size_t start = 0; const std::uint32_t offset : delivery.pieces.offsets) {
    if (payload.reduction != nullptr) {
      reduce_into(payload, start, bytes, target.shared.host + offset, target.shared.taint + offset);
    } else {
      std::memcpy(target.shared.host + offset, &payload.bytes[start], bytes);
      std::memcpy(target.shared.taint + offset, &payload.taint[start], bytes);
    }
    start += bytes;
  }
}

void start_store(const Starter& starter, PendingStore store) {
  const Block& block = *starter.warp.block;
  const Touch touch = touch_of(starter.warp, starter.step, starter.lane, Touch::Manner::plain);
  for (const PendingStore::Run& run : store.runs) {
    const Region region = block.global->region_near(run.address);
    for_each_line(run.address, block.cluster_races == nullptr ? 0 : run.bytes,
                  [&](Address to, unsigned part, std::uint64_t /*done*/) {
                    block.cluster_races->start_store(region, to, {marks_of(to, part), touch});
                  });
  }
  async_of(starter.warp).stores.push_back(std::move(store));
}

void land_store(Warp& warp, const PendingStore& store) {
  const Payload& payload = store.payload;
  for (const PendingStore::Run& run : store.runs) {
    for_each_line(run.address, run.bytes, [&](Address to, unsigned part, std::uint64_t done) {
      LaneAccess access(warp, *store.step, store.lane, Space::global, to, part, 1);
      access.is_landing = true;
      if (ClusterRaceFinder* races = warp.block->cluster_races) {
        races->end_store(to, marks_of(to, part));
      }
      if (payload.reduction == nullptr) {
        access.write(&payload.bytes[run.start + done], &payload.taint[run.start + done]);
        return;
      }
      WriteBuffer::Line line{};
      access.is_counted = false;
      if (access.read(&line.bytes, &line.taint)) {
        note_taint(warp, *store.step, store.lane, "global memory");
      }
      reduce_into(payload, run.start + done, part, line.bytes.data(), line.taint.data());
      access.is_counted = true;
      access.write(&line.bytes, &line.taint);
      access.log_sum();
    });
  }
}

}  // namespace ulpgate::ptx

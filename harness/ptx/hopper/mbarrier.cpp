#include "harness/ptx/hopper/mbarrier.h"

#include <fmt/format.h>

#include <algorithm>

#include "harness/ptx/hopper/transfers.h"
#include "harness/ptx/instructions/access.h"

namespace ulpgate::ptx {
namespace {

constexpr std::uint64_t valid_mark = 0x7265'6972'7261'626d;
/// Copies land when all else is quiet, or when a thread has waited for so many rounds.
constexpr unsigned longest_wait = 64;

std::string name_mbarrier(const Block& owner, const Mbarrier& barrier) {
  return fmt::format("the mbarrier at offset {}{}", barrier.offset,
                     owner.cluster->blocks.size() == 1 ? "" : " of " + owner.name());
}

std::uint64_t brought_bytes(const Mbarrier& barrier) {
  std::uint64_t bytes = barrier.landed_bytes;
  for (const auto& delivery : barrier.in_flight) {
    bytes += delivery->pieces.total_bytes();
  }
  return bytes;
}

std::string wrong_count(const Block& owner, const Mbarrier& barrier) {
  return fmt::format(
      "a wrong count of bytes: {} expects {} in this phase (expect_tx), and its copies bring {}",
      name_mbarrier(owner, barrier), barrier.expected_bytes, brought_bytes(barrier));
}

/// Whether all have arrived, and copies bring more than they said.
bool is_overfull(const Mbarrier& barrier) {
  return barrier.pending == 0 && brought_bytes(barrier) > barrier.expected_bytes;
}

void close_if_full(const Block& owner, Mbarrier& barrier) {
  if (barrier.pending != 0 || barrier.landed_bytes != barrier.expected_bytes) {
    return;
  }
  barrier.pending = barrier.expected;
  barrier.parity ^= 1U;
  barrier.expected_bytes = barrier.landed_bytes = 0;
  barrier.rounds_awaited = 0;
  owner.ordering->mark_complete(barrier.arriving, barrier.queue, ++barrier.phases);
  barrier.completed = barrier.arriving;
}

void land_all(Block& owner, Mbarrier& barrier) {
  for (const auto& delivery : std::exchange(barrier.in_flight, {})) {
    land(owner, *delivery);
    barrier.landed_bytes += delivery->pieces.total_bytes();
  }
  close_if_full(owner, barrier);
}

void check_no_copy_in_flight(Warp& warp, unsigned lane, const Mbarrier& barrier) {
  if (!barrier.in_flight.empty()) {
    const Delivery& copy = *barrier.in_flight.front();
    warp.fault(lane, Fault::Kind::race,
               fmt::format("an mbarrier is ended while it is in use: no mbarrier wait lies between "
                           "the copy by {} and this instruction",
                           warp.block->name_earlier(copy.thread, copy.origin)));
  }
}

const Mbarrier* awaited_by(const Block& block, const Warp& warp) {
  return warp.living != 0 && is_polling(block, warp.thread(0)) ? async_of(warp).awaited : nullptr;
}

}  // namespace

MbarrierUse::MbarrierUse(Warp& warp, const Step& step, unsigned lane, Address address)
    : warp_(warp), step_(step), lane_(lane) {
  LaneAccess access(warp, step, lane, Space::shared, address, 8, 8);
  access.manner = Touch::Manner::strong;
  access.check(false);
  owner_ = &access.owner();
  const auto found = owner_->async->mbarriers.find(static_cast<std::uint32_t>(access.offset()));
  barrier_ = found == owner_->async->mbarriers.end() ? nullptr : &found->second;
  const std::string_view missing =
      owner_ == warp.block ? "barrier"
                           : "cluster barrier, with a fence.mbarrier_init if it is relaxed,";
  if (barrier_ != nullptr && owner_->races != nullptr &&
      !owner_->races->is_before(barrier_->init, warp.cluster_thread(lane))) {
    warp.fault(lane, Fault::Kind::race,
               fmt::format("an mbarrier is used before its init: no {} lies between the init by {} "
                           "and this use",
                           missing,
                           warp.block->name_earlier(barrier_->init.thread, barrier_->init.origin)));
  }
  std::uint64_t mark = 0;
  std::uint64_t taint = 0;
  if (access.read(&mark, &taint) || mark != valid_mark || barrier_ == nullptr ||
      !barrier_->is_valid) {
    warp.fault(
        lane, Fault::Kind::illegal_instruction,
        barrier_ == nullptr
            ? fmt::format("an mbarrier is used before its init: no mbarrier.init and {} come "
                          "before this use",
                          missing)
            : "an mbarrier is used after it was invalidated or overwritten");
  }
}

void MbarrierUse::initialise(Warp& warp, const Step& step, unsigned lane, Address address,
                             std::uint32_t count) {
  if (count > max_count) {
    warp.fault(lane, Fault::Kind::illegal_instruction, "an mbarrier's count must be below 2^20");
  }
  Block& block = *warp.block;
  LaneAccess access(warp, step, lane, Space::shared, address, 8, 8);
  access.manner = Touch::Manner::strong;
  const Touch init{block.ordering->now(), step.origin, warp.cluster_thread(lane)};
  access.write(&valid_mark, nullptr);
  const auto offset = static_cast<std::uint32_t>(access.offset());
  const auto [entry, is_new] = access.owner().async->mbarriers.try_emplace(offset);
  Mbarrier& barrier = entry->second;
  check_no_copy_in_flight(warp, lane, barrier);
  barrier.queue = is_new ? block.ordering->add_queue() : barrier.queue;
  barrier.offset = offset;
  barrier.is_valid = true;
  barrier.init = init;
  barrier.expected = barrier.pending = count;
  barrier.parity = 0;
  barrier.expected_bytes = barrier.landed_bytes = 0;
  barrier.arriving.clear();
  barrier.completed.clear();
}

void MbarrierUse::invalidate() {
  check_no_copy_in_flight(warp_, lane_, *barrier_);
  barrier_->is_valid = false;
}

Touch MbarrierUse::touch() const {
  return {owner_->ordering->now(), step_.origin, warp_.cluster_thread(lane_)};
}

void MbarrierUse::release() {
  ++owner_->cluster->events;
  owner_->ordering->release(warp_.in_cluster, barrier_->arriving);
}

/// The next phase is needed, so the copies of this one can be put off no longer.
void MbarrierUse::close_full_phase() {
  if (barrier_->pending == 0) {
    land_all(*owner_, *barrier_);
  }
}

std::uint64_t MbarrierUse::arrive(std::uint32_t count, std::uint32_t bytes, bool drops) {
  Mbarrier& barrier = *barrier_;
  if (count != 0) {
    close_full_phase();
  }
  if (count != 0 && barrier.pending == 0 && barrier.expected != 0) {
    warp_.fault(
        lane_, Fault::Kind::race,
        "an arrival comes before the last phase is over: an mbarrier wait is missing before "
        "it, or there is " +
            wrong_count(*owner_, barrier));
  }
  if (count > barrier.pending) {
    warp_.fault(lane_, Fault::Kind::illegal_instruction,
                "an mbarrier gets more arrivals than it expects");
  }
  if (bytes != 0) {
    expect_bytes(bytes);
  }
  const std::uint64_t token = std::uint64_t{barrier.parity} << 32U | barrier.pending;
  release();
  barrier.expected -= drops ? count : 0;
  barrier.pending -= count;
  if (is_overfull(barrier)) {
    warp_.fault(lane_, Fault::Kind::race, wrong_count(*owner_, barrier));
  }
  if (count != 0) {
    close_if_full(*owner_, barrier);
  }
  return token;
}

void MbarrierUse::expect_bytes(std::uint32_t bytes) {
  if (brought_bytes(*barrier_) == barrier_->expected_bytes && !barrier_->in_flight.empty()) {
    close_full_phase();
  }
  barrier_->expected_bytes += bytes;
  barrier_->expectation = touch();
  if (barrier_->expected_bytes > max_count + brought_bytes(*barrier_)) {
    warp_.fault(lane_, Fault::Kind::illegal_instruction,
                "a wrong count of bytes: an mbarrier can expect fewer than 2^20");
  }
}

void MbarrierUse::complete_bytes(std::uint32_t bytes) {
  release();
  barrier_->landed_bytes += bytes;
  if (is_overfull(*barrier_)) {
    warp_.fault(lane_, Fault::Kind::race, wrong_count(*owner_, *barrier_));
  }
  close_if_full(*owner_, *barrier_);
}

bool MbarrierUse::test(std::uint32_t parity) {
  if (barrier_->parity != (parity & 1U)) {
    owner_->ordering->acquire(warp_.in_cluster, barrier_->completed);
    return true;
  }
  AsyncWarp& own = async_of(warp_);
  own.awaited = barrier_;
  own.poll = touch();
  own.polled_in = warp_.block->async->round;
  barrier_->rounds_awaited = std::max(barrier_->rounds_awaited, 1U);
  warp_.yield();
  return false;
}

void MbarrierUse::expect_copy(std::shared_ptr<const Delivery> delivery) {
  release();
  barrier_->in_flight.push_back(std::move(delivery));
  if (is_overfull(*barrier_)) {
    warp_.fault(lane_, Fault::Kind::race, wrong_count(*owner_, *barrier_));
  }
}

AsyncTouch MbarrierUse::touch_for_copy(bool writes) const {
  return {.number = barrier_->phases + 1,
          .origin = step_.origin,
          .queue = static_cast<std::uint16_t>(barrier_->queue),
          .thread = warp_.cluster_thread(lane_),
          .wait = AsyncTouch::Wait::mbarrier,
          .writes = writes};
}

bool complete_awaited_copies(Block& block, bool is_quiet) {
  ++block.async->round;
  bool moved = false;
  for (auto& [offset, barrier] : block.async->mbarriers) {
    if (barrier.rounds_awaited == 0 || barrier.pending != 0 || barrier.in_flight.empty()) {
      continue;
    }
    ++barrier.rounds_awaited;
    if (is_quiet || barrier.rounds_awaited > longest_wait) {
      land_all(block, barrier);
      ++block.cluster->events;
      moved = true;
    }
  }
  return moved;
}

std::uint64_t unannounced_bytes(const Cluster& cluster, unsigned queue) {
  for (const Block* block : cluster.blocks) {
    for (const auto& [offset, barrier] : block->async->mbarriers) {
      if (barrier.queue == queue && barrier.phases != 0) {
        return std::max(brought_bytes(barrier), barrier.expected_bytes) - barrier.expected_bytes;
      }
    }
  }
  return 0;
}

bool is_polling(const Block& block, unsigned thread) {
  if (block.async == nullptr) {
    return false;
  }
  const AsyncWarp& warp = block.async->warps[thread / warp_size];
  return warp.awaited != nullptr && block.async->round - warp.polled_in <= 1;
}

void check_no_bytes_lost(const Block& block) {
  for (const Warp* warp : block.warps) {
    const Mbarrier* barrier = awaited_by(block, *warp);
    if (barrier != nullptr && barrier->pending == 0 &&
        brought_bytes(*barrier) < barrier->expected_bytes) {
      const Touch& poll = async_of(*warp).poll;
      throw Fault(
          Fault::Kind::deadlock,
          fmt::format("{}, so the wait by {} never ends; {}", wrong_count(block, *barrier),
                      block.name_earlier(poll.thread, poll.origin),
                      block.locate(barrier->expectation.thread, barrier->expectation.origin)));
    }
  }
}

std::optional<Fault> stuck_mbarriers(const Cluster& cluster) {
  const Block* first_block = nullptr;
  const AsyncWarp* first = nullptr;
  std::string others;
  for (const Block* block : cluster.blocks) {
    for (const Warp* warp : block->warps) {
      const Mbarrier* barrier = awaited_by(*block, *warp);
      if (barrier != nullptr && first == nullptr) {
        first_block = block;
        first = &async_of(*warp);
      } else if (barrier != nullptr && others.empty() && barrier != first->awaited) {
        const Touch& poll = async_of(*warp).poll;
        others = fmt::format(", while {} waits for {}",
                             first_block->name_earlier(poll.thread, poll.origin),
                             name_mbarrier(*block, *barrier));
      }
    }
  }
  if (first == nullptr) {
    return std::nullopt;
  }
  const Mbarrier& barrier = *first->awaited;
  return Fault(
      Fault::Kind::deadlock,
      fmt::format("deadlock: {} never gets {} of the {} arrivals of its phase of parity {}{}; {}",
                  name_mbarrier(*first_block, barrier), barrier.pending, barrier.expected,
                  barrier.parity, others,
                  first_block->locate(first->poll.thread, first->poll.origin)));
}

}  // namespace ulpgate::ptx

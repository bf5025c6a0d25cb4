#include "harness/ptx/sanitize/ordering.h"

#include <algorithm>
#include <span>

namespace ulpgate::ptx {

Ordering::Ordering(unsigned blocks, unsigned block_warps)
    : block_warps_(block_warps),
      warps_(blocks * block_warps),
      known_(warps_, Clock(std::size_t{2} * warps_)),
      met_(std::size_t{warps_} * warp_size) {}

void Ordering::join(Clock& clock, const Clock& other) {
  clock.resize(std::max(clock.size(), other.size()));
  for (std::size_t i = 0; i < other.size(); ++i) {
    clock[i] = std::max(clock[i], other[i]);
  }
}

void Ordering::start() {
  tick();
  started_ = floor_ = now_;
  queues_ = 0;
  has_fenced_ = false;
  for (Clock& clock : known_) {
    clock.resize(std::size_t{2} * warps_);
  }
}

void Ordering::tick() {
  if (++now_ != UINT32_MAX) {
    return;
  }
  for (Clock& clock : known_) {
    std::fill_n(clock.begin(), 2 * warps_, 0);
  }
  std::ranges::fill(met_, Lanes<std::uint32_t>());
  now_ = floor_ = started_ = 1;
  if (on_restart) {
    on_restart();
  }
}

void Ordering::meet_block(unsigned block) {
  tick();
  if (block_warps_ == warps_) {
    floor_ = now_;
    if (queues_ == 0 && !has_fenced_) {
      return;
    }
  }
  const std::size_t first = std::size_t{block} * block_warps_;
  const std::span<Clock> own = std::span(known_).subspan(first, block_warps_);
  for (const Clock& clock : own.subspan(1)) {
    join(own.front(), clock);
  }
  std::fill_n(&own.front()[first], block_warps_, now_);
  std::ranges::fill(own.subspan(1), own.front());
}

void Ordering::meet_lanes(unsigned warp, Mask lanes) {
  tick();
  if (lanes == all_lanes) {
    known_[warp][warp] = now_;
    return;
  }
  Lanes<std::uint32_t>* own = &met_[std::size_t{warp} * warp_size];
  Lanes<std::uint32_t> all{};
  for_each_lane(lanes, [&](unsigned lane) {
    for (unsigned other = 0; other < warp_size; ++other) {
      all[other] = std::max(all[other], own[lane][other]);
    }
    all[lane] = now_;
  });
  for_each_lane(lanes, [&](unsigned lane) { own[lane] = all; });
}

void Ordering::release(unsigned warp, Clock& clock) {
  tick();
  join(clock, known_[warp]);
  clock[warp] = now_;
}

void Ordering::learn_from(unsigned warp, unsigned writer, std::uint32_t time) {
  Clock& mine = known_[warp];
  if (time >= mine[writer]) {
    join(mine, known_[writer]);
    mine[writer] = std::max(mine[writer], time + 1);
  }
}

void Ordering::fence_proxy(unsigned warp) {
  tick();
  has_fenced_ = true;
  Clock& mine = known_[warp];
  for (unsigned other = 0; other < warps_; ++other) {
    mine[warps_ + other] = std::max({mine[warps_ + other], mine[other], floor_});
  }
  mine[warps_ + warp] = now_;
}

void Ordering::mark_complete(Clock& clock, unsigned queue, std::uint32_t number) const {
  const std::size_t entry = 2 * warps_ + queue;
  clock.resize(std::max(clock.size(), entry + 1));
  clock[entry] = std::max(clock[entry], number);
}

bool Ordering::any_knows_complete(unsigned queue, std::uint32_t number) const {
  for (unsigned warp = 0; warp < warps_; ++warp) {
    if (knows_complete(warp, queue, number)) {
      return true;
    }
  }
  return false;
}

}  // namespace ulpgate::ptx

#include "harness/ptx/sanitize/races.h"

#include <algorithm>
#include <bit>
#include <span>

namespace ulpgate::ptx {
namespace {

using Manner = Touch::Manner;

void join(RaceFinder::Clock& clock, const RaceFinder::Clock& other) {
  for (unsigned i = 0; i < warp_size; ++i) {
    clock[i] = std::max(clock[i], other[i]);
  }
}

Mask warp_bit(const Touch& touch) {
  return Mask{1} << (touch.thread / warp_size);
}

}  // namespace

RaceFinder::RaceFinder(std::uint64_t shared_bytes, unsigned warps)
    : cells_((shared_bytes >> cell_bits_) + 1),
      known_(warps),
      met_(std::size_t{warps} * warp_size) {}

void RaceFinder::split_cells(unsigned bytes) {
  const auto bits = static_cast<unsigned>(std::countr_zero(bytes));
  if (bits >= cell_bits_) {
    return;
  }
  std::vector<Cell> finer(cells_.size() << (cell_bits_ - bits));
  for (std::size_t i = 0; i < finer.size(); ++i) {
    finer[i] = cells_[i >> (cell_bits_ - bits)];
  }
  cells_ = std::move(finer);
  cell_bits_ = bits;
}

bool RaceFinder::races(const Touch& earlier, const Touch& touch) const {
  const bool are_exempt = earlier.manner == touch.manner && touch.manner != Manner::plain;
  return !is_before(earlier, touch.thread) && !are_exempt;
}

void RaceFinder::learn_from(const Touch& write, const Touch& touch) {
  const unsigned writer = write.thread / warp_size;
  Clock& mine = known_[touch.thread / warp_size];
  if (write.manner == Manner::strong && touch.manner == Manner::strong &&
      write.time >= mine[writer]) {
    join(mine, known_[writer]);
    mine[writer] = std::max(mine[writer], write.time + 1);
  }
}

const Touch* RaceFinder::read_cells(Touch touch, std::uint64_t offset, unsigned bytes) {
  split_cells(bytes);
  for (Cell& cell : std::span(&cells_[offset >> cell_bits_], bytes >> cell_bits_)) {
    if (cell.write.time >= floor_) {
      const bool wrote_it_too =
          cell.write.manner == Manner::common && (cell.common_warps & warp_bit(touch)) != 0;
      if (races(cell.write, touch) && !wrote_it_too) {
        return &cell.write;
      }
      learn_from(cell.write, touch);
    }
    note_read(cell, touch);
  }
  return nullptr;
}

const Touch* RaceFinder::write(Touch touch, std::uint64_t offset, unsigned bytes,
                               bool changes_value) {
  split_cells(bytes);
  touch.time = now_;
  touch.writes = true;
  for (Cell& cell : std::span(&cells_[offset >> cell_bits_], bytes >> cell_bits_)) {
    const bool is_common = cell.write.manner == Manner::common && cell.write.time >= floor_;
    const bool meets_write = races(cell.write, touch);
    if (!changes_value && (meets_write || is_common) && touch.manner != Manner::copy) {
      cell.common_warps = (is_common ? cell.common_warps : warp_bit(cell.write)) | warp_bit(touch);
      cell.write = touch;
      cell.write.manner = Manner::common;
      continue;
    }
    if (meets_write) {
      return &cell.write;
    }
    for (const Touch& earlier : cell.reads) {
      if (races(earlier, touch)) {
        return &earlier;
      }
    }
    cell.write = touch;
  }
  if (touch.manner == Manner::strong) {
    tick();
  }
  return nullptr;
}

void RaceFinder::tick() {
  if (++now_ == UINT32_MAX) {
    std::ranges::fill(cells_, Cell());
    std::ranges::fill(known_, Clock());
    std::ranges::fill(met_, Clock());
    now_ = floor_ = 1;
  }
}

void RaceFinder::meet_all() {
  tick();
  floor_ = now_;
}

void RaceFinder::meet_lanes(unsigned warp, Mask lanes) {
  tick();
  if (lanes == all_lanes) {
    known_[warp][warp] = now_;
    return;
  }
  Clock* own = &met_[std::size_t{warp} * warp_size];
  Clock all{};
  for_each_lane(lanes, [&](unsigned lane) {
    join(all, own[lane]);
    all[lane] = now_;
  });
  for_each_lane(lanes, [&](unsigned lane) { own[lane] = all; });
}

void RaceFinder::release(unsigned warp, Clock& clock) {
  tick();
  join(clock, known_[warp]);
  clock[warp] = now_;
}

void RaceFinder::acquire(unsigned warp, const Clock& clock) {
  join(known_[warp], clock);
}

}  // namespace ulpgate::ptx

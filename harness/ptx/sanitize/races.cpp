#include "harness/ptx/sanitize/races.h"

namespace ulpgate::ptx {
namespace {

using Manner = Touch::Manner;

Mask warp_bit(const Touch& touch) {
  return Mask{1} << (touch.thread / warp_size % warp_size);
}

}  // namespace

RaceFinder::RaceFinder(std::uint64_t shared_bytes, Ordering& ordering)
    : ordering_(ordering), cells_(shared_bytes) {
  ordering.on_restart = [this] { std::ranges::fill(cells_.all(), Cell()); };
}

bool RaceFinder::races(const Touch& earlier, const Touch& touch) const {
  const bool are_exempt = earlier.manner == touch.manner && touch.manner != Manner::plain;
  return !is_before(earlier, touch.thread) && !are_exempt;
}

const Touch* RaceFinder::read_cells(Touch touch, std::uint64_t offset, unsigned bytes) {
  for (Cell& cell : cells_.exactly(offset, bytes)) {
    if (cell.write.time >= ordering_.floor()) {
      const bool wrote_it_too =
          cell.write.manner == Manner::common && (cell.common_warps & warp_bit(touch)) != 0;
      if (races(cell.write, touch) && !wrote_it_too) {
        return &cell.write;
      }
      if (cell.write.manner == Manner::strong && touch.manner == Manner::strong) {
        ordering_.learn_from(touch.thread / warp_size, cell.write.thread / warp_size,
                             cell.write.time);
      }
    }
    note_read(cell, touch);
  }
  return nullptr;
}

const Touch* RaceFinder::write(Touch touch, std::uint64_t offset, unsigned bytes,
                               bool changes_value) {
  touch.time = ordering_.now();
  touch.writes = true;
  for (Cell& cell : cells_.exactly(offset, bytes)) {
    const bool is_common =
        cell.write.manner == Manner::common && cell.write.time >= ordering_.floor();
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
    ordering_.tick();
  }
  return nullptr;
}

}  // namespace ulpgate::ptx

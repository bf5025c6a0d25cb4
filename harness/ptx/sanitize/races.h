// Finds races on a cluster's shared memory: two threads touch the same bytes, one of them writes,
// and nothing orders the two. That is judged from the barriers that they passed, so it does not
// matter in which order they happened to run.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "harness/ptx/sanitize/ordering.h"

namespace ulpgate::ptx {

struct Touch {
  enum class Manner : std::uint8_t {
    plain,
    strong,  ///< atomic or volatile. Two such never race, and a read learns what the writer knew
    copy,    ///< by cp.async. Several threads may fetch the same bytes
    common,  ///< several threads wrote the same value
  };

  std::uint32_t time = 0;
  std::uint32_t origin = 0;
  std::uint16_t thread = 0;  ///< in the cluster
  Manner manner = Manner::plain;
  bool writes = false;
};

/// What is remembered of each stretch of memory. A cell is as wide as the narrowest access so far.
template <class Cell>
class Cells {
 public:
  explicit Cells(std::uint64_t bytes) : bytes_(bytes) { clear(); }

  void clear() {
    bits_ = widest_bits;
    cells_.assign((bytes_ >> bits_) + 1, Cell());
  }
  [[nodiscard]] unsigned width() const { return 1U << bits_; }
  std::span<Cell> all() { return cells_; }
  Cell& at(std::uint64_t offset) { return cells_[offset >> bits_]; }
  /// All that hold any of these bytes.
  std::span<Cell> around(std::uint64_t offset, std::uint64_t bytes) {
    return {&at(offset), &at(offset + bytes - 1) + 1};
  }
  /// The cells of these bytes and no others.
  std::span<Cell> exactly(std::uint64_t offset, std::uint64_t bytes) {
    if (const auto bits = static_cast<unsigned>(std::countr_zero(offset | bytes)); bits < bits_) {
      std::vector<Cell> finer(cells_.size() << (bits_ - bits));
      for (std::size_t i = 0; i < finer.size(); ++i) {
        finer[i] = cells_[i >> (bits_ - bits)];
      }
      cells_ = std::move(finer);
      bits_ = bits;
    }
    return {&at(offset), bytes >> bits_};
  }

 private:
  static constexpr unsigned widest_bits = 4;

  std::uint64_t bytes_;
  unsigned bits_ = widest_bits;
  std::vector<Cell> cells_;
};

/// Offsets run through the shared memory of all the cluster's blocks, one after another.
class RaceFinder {
 public:
  struct Cell {
    Touch write;
    /// The latest read, and one that is not ordered before it: of another warp if there is one.
    std::array<Touch, 2> reads;
    Mask common_warps = 0;
  };

  RaceFinder(std::uint64_t shared_bytes, Ordering& ordering);
  RaceFinder(const RaceFinder&) = delete;
  RaceFinder& operator=(const RaceFinder&) = delete;

  // Each returns an earlier touch that this one races with, or null. They set `touch.time`.
  const Touch* read(Touch touch, std::uint64_t offset, unsigned bytes) {
    // Most reads are plain ones, of what was written before the last barrier.
    if (bytes == cells_.width()) {
      Cell& cell = cells_.at(offset);
      if (cell.write.time < ordering_.floor()) {
        note_read(cell, touch);
        return nullptr;
      }
    }
    return read_cells(touch, offset, bytes);
  }
  const Touch* write(Touch touch, std::uint64_t offset, unsigned bytes, bool changes_value);

  std::span<const Cell> cells(std::uint64_t offset, std::uint64_t bytes) {
    return cells_.around(offset, bytes);
  }
  [[nodiscard]] bool is_before(const Touch& earlier, unsigned thread) const {
    return ordering_.is_before(earlier.time, earlier.thread, thread);
  }

 private:
  void note_read(Cell& cell, Touch touch) const {
    auto& [latest, other] = cell.reads;
    if (!is_before(latest, touch.thread) &&
        (latest.thread / warp_size != touch.thread / warp_size || is_before(other, touch.thread))) {
      other = latest;
    }
    touch.time = ordering_.now();
    latest = touch;
  }

  [[nodiscard]] bool races(const Touch& earlier, const Touch& touch) const;
  const Touch* read_cells(Touch touch, std::uint64_t offset, unsigned bytes);

  Ordering& ordering_;
  Cells<Cell> cells_;
};

}  // namespace ulpgate::ptx

// Finds races on a block's shared memory: two threads touch the same bytes, one of them writes,
// and nothing orders the two. That is judged from the barriers that they passed, so it does not
// matter in which order they happened to run.
#pragma once

#include <array>
#include <vector>

#include "harness/ptx/lower/program.h"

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
  std::uint16_t thread = 0;
  Manner manner = Manner::plain;
  bool writes = false;
};

class RaceFinder {
 public:
  /// For each warp, the time before which all that it did is known to be done.
  using Clock = std::array<std::uint32_t, warp_size>;

  RaceFinder(std::uint64_t shared_bytes, unsigned warps);

  // Each returns an earlier touch that this one races with, or null. They set `touch.time`.
  const Touch* read(Touch touch, std::uint64_t offset, unsigned bytes) {
    // Most reads are plain ones, of what was written before the last barrier.
    if (bytes == 1U << cell_bits_) {
      Cell& cell = cells_[offset >> cell_bits_];
      if (cell.write.time < floor_) {
        note_read(cell, touch);
        return nullptr;
      }
    }
    return read_cells(touch, offset, bytes);
  }
  const Touch* write(Touch touch, std::uint64_t offset, unsigned bytes, bool changes_value);

  /// All threads have met, or a new block starts.
  void meet_all();
  void meet_lanes(unsigned warp, Mask lanes);
  /// Adds to `clock` what the warp has done and knows.
  void release(unsigned warp, Clock& clock);
  void acquire(unsigned warp, const Clock& clock);

 private:
  struct Cell {
    Touch write;
    /// The latest read, and one that is not ordered before it: of another warp if there is one.
    std::array<Touch, 2> reads;
    Mask common_warps = 0;
  };

  [[nodiscard]] bool is_before(const Touch& earlier, unsigned thread) const {
    if (earlier.time < floor_ || earlier.thread == thread) {
      return true;
    }
    const unsigned warp = earlier.thread / warp_size;
    return earlier.time < known_[thread / warp_size][warp] ||
           (warp == thread / warp_size && earlier.time < met_[thread][earlier.thread % warp_size]);
  }

  void note_read(Cell& cell, Touch touch) const {
    auto& [latest, other] = cell.reads;
    if (!is_before(latest, touch.thread) &&
        (latest.thread / warp_size != touch.thread / warp_size || is_before(other, touch.thread))) {
      other = latest;
    }
    touch.time = now_;
    latest = touch;
  }

  [[nodiscard]] bool races(const Touch& earlier, const Touch& touch) const;
  const Touch* read_cells(Touch touch, std::uint64_t offset, unsigned bytes);
  void learn_from(const Touch& write, const Touch& touch);
  void split_cells(unsigned bytes);
  void tick();

  unsigned cell_bits_ = 4;  ///< a cell is as wide as the narrowest access so far
  std::vector<Cell> cells_;
  std::uint32_t now_ = 1;
  std::uint32_t floor_ = 1;   ///< when all threads last met
  std::vector<Clock> known_;  ///< by warp
  std::vector<Clock> met_;    ///< by thread: the same for the lanes of its own warp
};

}  // namespace ulpgate::ptx

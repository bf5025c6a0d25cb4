// Runs one warp. Lanes that diverge follow paths of their own; the path that is furthest behind
// runs first, and paths that meet go on together.
#pragma once

#include <vector>

#include "harness/ptx/warp.h"

namespace ulpgate::ptx {

struct Barrier {
  unsigned warps = 0;    ///< that have arrived
  unsigned threads = 0;  ///< that it waits for, or 0 for all that have not ended
};
using Barriers = std::array<Barrier, 16>;

class WarpRunner {
 public:
  WarpRunner(Block& block, Barriers& barriers);

  void start(Mask lanes);
  /// Runs until all lanes wait or end, or have looped long enough that others deserve a turn.
  /// Returns whether any step ran.
  bool run();
  /// Lets the warp past a barrier, if it waits at that one.
  void release(unsigned barrier);

  [[nodiscard]] bool done() const { return paths_.empty(); }
  [[nodiscard]] const Warp& warp() const { return warp_; }
  /// The step that ran last, or at which it waits.
  [[nodiscard]] const Step& current_step() const { return *current_; }

 private:
  enum class State : std::uint8_t { ready, resting, gathering, at_barrier };
  struct Path {
    const Step* step;
    Mask lanes;
    State state = State::ready;
    Mask awaited = 0;  ///< while gathering
  };
  struct alignas(64) CacheLine {
    std::array<std::byte, 64> bytes;
  };

  void add(const Path& path);
  void follow(Path path);
  /// Takes a step that is not plain. Returns whether the path can go straight on.
  bool steer(Path& path);
  bool branch(Path& path);
  bool gather(Path& path);
  void meet_barrier(Path& path);
  void wake_gathered();
  void arrive_if_whole();

  Warp warp_;
  Barriers* barriers_;
  std::vector<CacheLine> registers_;
  std::vector<std::byte> local_;
  std::vector<Path> paths_;  ///< in the order of their steps
  const Step* current_ = nullptr;
  Mask living_ = 0;
  int loops_left_ = 0;
  unsigned barrier_ = 0;
  bool arrived_ = false;
};

}  // namespace ulpgate::ptx

// Runs one warp. Lanes that diverge follow paths of their own; the path that is furthest behind
// runs first, and paths that meet go on together.
#pragma once

#include <vector>

#include "harness/ptx/exec/block.h"
#include "harness/ptx/sanitize/taint.h"

namespace ulpgate::ptx {

class WarpRunner {
 public:
  WarpRunner(Block& block, unsigned number);

  void start(Mask lanes);
  /// Runs until all lanes wait or end, or have looped long enough that others deserve a turn.
  /// Returns whether any step ran.
  bool run(int loops_per_turn);
  /// Lets the warp past a barrier, if it waits at that one.
  bool release(unsigned barrier);

  [[nodiscard]] bool waits_at(unsigned barrier) const {
    return arrived_ && paths_.front().barrier == barrier;
  }
  [[nodiscard]] bool done() const { return paths_.empty(); }
  [[nodiscard]] const Warp& warp() const { return warp_; }
  [[nodiscard]] Warp& warp() { return warp_; }
  /// The step that ran last.
  [[nodiscard]] const Step& current_step() const { return *current_; }

  /// Where some of its lanes stand between turns.
  struct Stand {
    const Step* step;
    unsigned thread;  ///< the first of them
    bool waits;       ///< for other threads, and not for its next turn
  };
  [[nodiscard]] std::vector<Stand> stands() const;
  /// Adds all that decides what the warp does next.
  void append_state(std::string& state) const;

 private:
  enum class State : std::uint8_t { ready, resting, gathering, at_barrier, blocked };
  struct Path {
    const Step* step;
    Mask lanes;
    State state = State::ready;
    Mask awaited = 0;  ///< while gathering
    unsigned barrier = 0;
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
  bool try_to_pass(Path& path);
  bool retry_blocked();
  void wake_gathered();
  bool join_gathered();
  void run_jointly(const Step& first, Mask lanes);
  void note_meeting(const Step& step, Mask lanes);
  void arrive(unsigned barrier, unsigned threads) const;
  void arrive_if_whole();

  Warp warp_;
  TaintedBranches tainted_branches_;
  std::vector<CacheLine> registers_;
  std::vector<Path> paths_;  ///< in the order of their steps
  const Step* current_ = nullptr;
  int loops_left_ = 0;
  bool arrived_ = false;
};

}  // namespace ulpgate::ptx

// What is known to happen before what, among the threads of a cluster. Each warp has a vector
// clock, which barriers pass on. A launch without clusters has clusters of one block.
#pragma once

#include <functional>
#include <vector>

#include "harness/ptx/lower/program.h"

namespace ulpgate::ptx {

/// Warps and threads are numbered through the whole cluster.
class Ordering {
 public:
  /// First, for each warp, the time before which all that it did is known to be done. Then the same
  /// for what a proxy fence has followed. Then, for each queue of asynchronous operations, how many
  /// are known to be complete. Entries past its end are 0.
  using Clock = std::vector<std::uint32_t>;

  Ordering(unsigned blocks, unsigned block_warps);

  /// For a new cluster. All that happened so far comes before it.
  void start();
  [[nodiscard]] std::uint32_t now() const { return now_; }
  /// When all threads last met.
  [[nodiscard]] std::uint32_t floor() const { return floor_; }
  [[nodiscard]] unsigned block_warps() const { return block_warps_; }
  void tick();

  /// Whether what `earlier` did at `time` comes before what `thread` does now.
  [[nodiscard]] bool is_before(std::uint32_t time, unsigned earlier, unsigned thread) const {
    if (time < floor_ || earlier == thread) {
      return true;
    }
    const unsigned warp = earlier / warp_size;
    return time < known_[thread / warp_size][warp] ||
           (warp == thread / warp_size && time < met_[thread][earlier % warp_size]);
  }
  /// Whether a fence.proxy.async also lies between the two.
  [[nodiscard]] bool is_fenced(std::uint32_t time, unsigned earlier, unsigned thread) const {
    return time < started_ || time < known_[thread / warp_size][warps_ + earlier / warp_size];
  }

  void meet_block(unsigned block);
  void meet_lanes(unsigned warp, Mask lanes);
  /// Adds to `clock` what the warp has done and knows.
  void release(unsigned warp, Clock& clock);
  void acquire(unsigned warp, const Clock& clock) { join(known_[warp], clock); }
  /// The warp has read a flag that `writer` set at `time`.
  void learn_from(unsigned warp, unsigned writer, std::uint32_t time);
  void fence_proxy(unsigned warp);

  /// A sequence of operations that complete in order. They are numbered from 1.
  unsigned add_queue() { return queues_++; }
  /// Notes in `clock` that the queue's operations up to `number` are complete.
  void mark_complete(Clock& clock, unsigned queue, std::uint32_t number) const;
  void learn_complete(unsigned warp, unsigned queue, std::uint32_t number) {
    mark_complete(known_[warp], queue, number);
  }
  [[nodiscard]] bool knows_complete(unsigned warp, unsigned queue, std::uint32_t number) const {
    const std::size_t entry = 2 * warps_ + queue;
    return number == 0 || (entry < known_[warp].size() && number <= known_[warp][entry]);
  }
  [[nodiscard]] bool any_knows_complete(unsigned queue, std::uint32_t number) const;

  static void join(Clock& clock, const Clock& other);

  /// Called when the time has run out and starts again, so that all earlier times are void.
  std::function<void()> on_restart;

 private:
  unsigned block_warps_;
  unsigned warps_;
  unsigned queues_ = 0;
  bool has_fenced_ = false;
  std::uint32_t now_ = 1;
  std::uint32_t floor_ = 1;
  std::uint32_t started_ = 1;
  std::vector<Clock> known_;               ///< by warp
  std::vector<Lanes<std::uint32_t>> met_;  ///< by thread: the same for the lanes of its own warp
};

}  // namespace ulpgate::ptx

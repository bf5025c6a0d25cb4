// Runs one block at a time: each warp in turn, until it waits at a barrier or ends.
#pragma once

#include <utility>
#include <vector>

#include "harness/ptx/exec/warp_runner.h"
#include "harness/ptx/sanitize/global_races.h"
#include "harness/ptx/sanitize/loop_watch.h"
#include "reference/numbers/random.h"

namespace ulpgate::ptx {

/// What all the blocks of a launch have in common.
struct Grid {
  const Program& program;
  const Launch& launch;
  const Options& options;
  GlobalMemory& memory;
  std::vector<std::byte> parameters;
  Address workspace = 0;  ///< for grid.sync()
  std::optional<GlobalRaceFinder> races{};
};

class BlockRunner {
 public:
  explicit BlockRunner(Grid& grid);
  BlockRunner(const BlockRunner&) = delete;
  BlockRunner& operator=(const BlockRunner&) = delete;

  /// `number` counts blocks with x fastest. `log` is started too, and must last as long as the
  /// block.
  void start(std::uint64_t number, WriteBuffer& writes, AccessLog& log);
  /// Returns true when the block has ended. If the kernel communicates, it returns false now and
  /// then, so that the blocks which this one may be waiting for can run. A Fault says where it
  /// happened.
  bool run();

  /// Whether it will go round for ever unless another block changes memory.
  [[nodiscard]] bool is_circling() const { return circling_at_ == block_.writes->changes; }
  /// Whether its last turn looked at a flag in global memory in vain.
  [[nodiscard]] bool has_polled() const { return block_.global_polls > polls_before_turn_; }
  /// Whether the host could have changed that flag.
  [[nodiscard]] bool polls_host() const { return block_.polls_host; }
  /// The finding for a block that does not end, or a refusal if it may be waiting for the host.
  [[nodiscard]] Fault endless(bool is_proven) const;

  /// Of the block so far.
  [[nodiscard]] const Counts& counts() const { return block_.counts; }
  std::string take_printed() { return std::exchange(block_.printed, {}); }

 private:
  void set_special(Special special, unsigned axis, std::uint64_t value);
  void choose_order();
  bool run_warps();
  bool open_barriers();
  [[nodiscard]] std::string state() const;
  [[nodiscard]] std::vector<WarpRunner::Stand> stands() const;
  [[nodiscard]] Fault deadlock() const;

  Grid& grid_;
  Block block_;
  std::vector<std::byte> shared_;
  std::vector<std::byte> shared_taint_;
  std::vector<WarpRunner> warps_;
  std::vector<unsigned> order_;
  std::uint64_t random_ = 0;  ///< for a seeded schedule
  std::uint64_t polls_before_turn_ = 0;
  LoopWatch watch_;
  std::optional<std::uint64_t> circling_at_;
};

/// Puts `items` in an order that depends on `key` alone, which the standard's shuffle does not
/// promise.
template <class T>
void shuffle(std::vector<T>& items, std::uint64_t key) {
  for (std::size_t left = items.size(); left > 1; --left) {
    std::swap(items[left - 1], items[random_bits(key, left) % left]);
  }
}

}  // namespace ulpgate::ptx

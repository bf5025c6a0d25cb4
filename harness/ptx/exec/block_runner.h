// Runs one block: each warp in turn, until it waits at a barrier or ends.
#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "harness/ptx/exec/warp_runner.h"
#include "harness/ptx/sanitize/global_races.h"
#include "reference/numbers/random.h"

namespace ulpgate::ptx {

/// What all the blocks of a launch have in common.
struct Grid {
  const Program& program;
  const Launch& launch;
  const Options& options;
  GlobalMemory& memory;
  std::vector<std::byte> parameters;
  Extent cluster = {1, 1, 1};
  Address workspace = 0;  ///< for grid.sync()
  std::optional<GlobalRaceFinder> races{};

  [[nodiscard]] unsigned cluster_blocks() const { return cluster[0] * cluster[1] * cluster[2]; }
  [[nodiscard]] unsigned block_warps() const {
    return (launch.threads() + warp_size - 1) / warp_size;
  }
};

class BlockRunner {
 public:
  BlockRunner(Grid& grid, Cluster& cluster, unsigned rank);
  BlockRunner(const BlockRunner&) = delete;
  BlockRunner& operator=(const BlockRunner&) = delete;
  ~BlockRunner();

  /// `log` is null unless races between blocks are looked for.
  void start(const Extent& position, WriteBuffer& writes, AccessLog* log);
  /// Gives each warp a turn, and opens the barriers that are full. Returns whether anything
  /// happened. A Fault says where it happened.
  bool run_round();

  [[nodiscard]] Block& block() { return block_; }
  [[nodiscard]] const Block& block() const { return block_; }
  /// Adds all that decides what the block does next.
  void append_state(std::string& state) const;
  [[nodiscard]] std::vector<WarpRunner::Stand> stands() const;

 private:
  void set_special(Special special, unsigned axis, std::uint64_t value);
  void set_cluster_registers();
  void choose_order();
  bool run_warps();
  void check_not_crowded(unsigned barrier, unsigned warps) const;
  bool open_barriers();

  Grid& grid_;
  Block block_;
  std::vector<std::byte> shared_;
  std::vector<std::byte> shared_taint_;
  std::unique_ptr<AsyncBlock> async_;
  std::vector<WarpRunner> warps_;
  std::vector<unsigned> order_;
  std::uint64_t random_ = 0;  ///< for a seeded schedule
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

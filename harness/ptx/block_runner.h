// Runs one block at a time: each warp in turn, until it waits at a barrier or ends.
#pragma once

#include <span>
#include <vector>

#include "harness/ptx/launch.h"
#include "harness/ptx/warp_runner.h"

namespace ulpgate::ptx {

class BlockRunner {
 public:
  BlockRunner(const Program& program, const Launch& launch, std::span<std::byte> parameters,
              const GlobalMemory& memory, WarpOrder order);
  BlockRunner(const BlockRunner&) = delete;
  BlockRunner& operator=(const BlockRunner&) = delete;

  /// `number` counts blocks with x fastest. A Fault says where it happened.
  void run(std::uint64_t number);
  /// Of all the blocks that it has run.
  [[nodiscard]] const Counts& counts() const { return block_.counts; }

 private:
  void start(const Extent& position);
  bool run_warps(const Extent& position);
  bool open_barriers();

  const Program& program_;
  const Launch& launch_;
  WarpOrder order_;
  Block block_;
  Barriers barriers_;
  std::vector<std::byte> shared_;
  std::vector<WarpRunner> warps_;
};

}  // namespace ulpgate::ptx

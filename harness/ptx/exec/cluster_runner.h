// Runs one cluster at a time: its blocks in turn, a round of their warps each.
#pragma once

#include <deque>

#include "harness/ptx/exec/block_runner.h"
#include "harness/ptx/exec/cluster.h"
#include "harness/ptx/sanitize/loop_watch.h"

namespace ulpgate::ptx {

class ClusterRunner {
 public:
  explicit ClusterRunner(Grid& grid);
  ClusterRunner(const ClusterRunner&) = delete;
  ClusterRunner& operator=(const ClusterRunner&) = delete;

  /// `number` counts clusters with x fastest. `log` is started too, and must last as long as the
  /// cluster.
  void start(std::uint64_t number, WriteBuffer& writes, AccessLog& log);
  /// Returns true when the cluster has ended. If the kernel communicates, it returns false now and
  /// then, so that the blocks which this one may be waiting for can run. A Fault says where it
  /// happened.
  bool run();

  /// Whether it will go round for ever unless another block changes memory.
  [[nodiscard]] bool is_circling() const { return circling_at_ == writes_->changes; }
  /// Whether its last turn looked at a flag in global memory in vain.
  [[nodiscard]] bool has_polled() const { return global_polls() > polls_before_turn_; }
  /// Whether the host could have changed that flag.
  [[nodiscard]] bool polls_host() const;
  /// The finding for a cluster that does not end, or a refusal if it may be waiting for the host.
  [[nodiscard]] Fault endless(bool is_proven) const;

  /// Of the cluster so far.
  [[nodiscard]] Counts counts() const;
  std::string take_printed();

 private:
  struct Stand : WarpRunner::Stand {
    const Block* block;
  };

  bool run_round();
  bool settle_async(std::uint64_t events_before);
  [[nodiscard]] std::uint64_t global_polls() const;
  [[nodiscard]] std::string state() const;
  [[nodiscard]] std::vector<Stand> stands() const;
  /// At a barrier, or by testing an mbarrier.
  [[nodiscard]] bool do_all_wait() const;
  [[nodiscard]] Fault deadlock() const;

  Grid& grid_;
  Cluster cluster_;
  std::deque<BlockRunner> blocks_;
  WriteBuffer* writes_ = nullptr;
  std::uint64_t polls_before_turn_ = 0;
  std::uint64_t stalled_rounds_ = 0;
  LoopWatch watch_;
  std::optional<std::uint64_t> circling_at_;
};

}  // namespace ulpgate::ptx

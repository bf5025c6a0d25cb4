#include "harness/ptx/exec/cluster_runner.h"

#include <fmt/format.h>

#include <algorithm>

#include "harness/ptx/hopper/state.h"
#include "harness/ptx/lower/scopes.h"

namespace ulpgate::ptx {
namespace {

// A block that communicates lets others run after so much work, or so many looks at a flag.
constexpr std::uint64_t instructions_per_turn = 1U << 22U;
constexpr std::uint64_t global_polls_per_turn = 64;
/// What one such look counts for, when it comes to suspecting a loop.
constexpr std::uint64_t work_per_poll = 1024;
/// Rounds in which no thread does anything but wait, before missing bytes count as lost.
constexpr std::uint64_t patience = 4096;

}  // namespace

ClusterRunner::ClusterRunner(Grid& grid)
    : grid_(grid), cluster_(grid.cluster_blocks(), grid.block_warps()) {
  for (unsigned rank = 0; rank < grid.cluster_blocks(); ++rank) {
    cluster_.blocks.push_back(&blocks_.emplace_back(grid, cluster_, rank).block());
  }
  cluster_.shared_stride = rounded_up(cluster_.blocks.front()->shared.size, 128);
  const std::uint64_t bytes = cluster_.shared_stride * blocks_.size();
  if (!grid.options.finds_races) {
    return;
  }
  if (bytes != 0) {
    RaceFinder& races = cluster_.races.emplace(bytes, cluster_.ordering);
    if (grid.program.has_async_proxy) {
      cluster_.async_races.emplace(bytes, cluster_.ordering, races);
    }
  }
  if (blocks_.size() > 1 || grid.program.has_async_proxy) {
    cluster_.cluster_races.emplace(cluster_.ordering, blocks_.size() > 1);
  }
  const auto or_null = [](auto& finder) { return finder ? &*finder : nullptr; };
  for (Block* block : cluster_.blocks) {
    block->races = or_null(cluster_.races);
    block->async_races = or_null(cluster_.async_races);
    block->cluster_races = or_null(cluster_.cluster_races);
    block->shared_start = block->rank * cluster_.shared_stride;
  }
}

void ClusterRunner::start(std::uint64_t number, WriteBuffer& writes, AccessLog& log) {
  Extent clusters{};
  std::ranges::transform(grid_.launch.grid, grid_.cluster, clusters.begin(), std::divides());
  Extent first{};
  std::ranges::transform(coordinates(number, clusters), grid_.cluster, first.begin(),
                         std::multiplies());
  writes_ = &writes;
  if (grid_.races) {
    log.start(*grid_.races, number_of(first, grid_.launch.grid));
  }
  cluster_.ordering.start();
  if (cluster_.async_races) {
    cluster_.async_races->start();
  }
  if (cluster_.cluster_races) {
    cluster_.cluster_races->start();
  }
  cluster_.has_arrivals = false;
  cluster_.arriving.clear();
  cluster_.passed.clear();
  cluster_.barrier_queue = grid_.program.has_async_state ? cluster_.ordering.add_queue() : 0;
  for (BlockRunner& runner : blocks_) {
    Extent position = coordinates(runner.block().rank, grid_.cluster);
    std::ranges::transform(position, first, position.begin(), std::plus());
    runner.start(position, writes, grid_.races ? &log : nullptr);
  }
  stalled_rounds_ = 0;
  watch_ = {};
  circling_at_.reset();
}

bool ClusterRunner::run_round() {
  const std::uint64_t events = cluster_.events + global_polls();
  const bool is_reversed = grid_.options.warp_order == WarpOrder::reverse;
  bool moved = false;
  for (std::size_t i = 0; i < blocks_.size(); ++i) {
    BlockRunner& runner = blocks_[is_reversed ? blocks_.size() - 1 - i : i];
    moved = (!runner.block().has_ended && runner.run_round()) || moved;
  }
  return (grid_.program.has_async_state && settle_async(events)) || moved;
}

bool ClusterRunner::settle_async(std::uint64_t events_before) {
  const bool is_quiet = events_before == cluster_.events + global_polls();
  stalled_rounds_ = is_quiet ? stalled_rounds_ + 1 : 0;
  if (stalled_rounds_ > 0 && stalled_rounds_ % patience == 0 && do_all_wait()) {
    for (const Block* block : cluster_.blocks) {
      check_no_bytes_lost(*block);
    }
  }
  bool moved = open_cluster_barrier(cluster_);
  for (Block* block : cluster_.blocks) {
    moved = complete_awaited_copies(*block, is_quiet) || moved;
  }
  return moved;
}

bool ClusterRunner::run() {
  const std::uint64_t instructions_before = counts().instructions;
  polls_before_turn_ = global_polls();
  for (Block* block : cluster_.blocks) {
    block->polls_host = false;
  }
  while (true) {
    const bool moved = run_round();
    if (std::ranges::all_of(cluster_.blocks, &Block::has_ended)) {
      return true;
    }
    const std::uint64_t instructions = counts().instructions;
    const std::uint64_t changes = writes_->changes;
    if (watch_.observe(instructions + work_per_poll * global_polls(), changes,
                       [this] { return state(); })) {
      circling_at_ = changes;
    }
    if (instructions / blocks_.size() > grid_.options.instruction_limit ||
        (is_circling() && !grid_.program.communicates)) {
      throw endless(is_circling());
    }
    if (!moved) {
      throw deadlock();
    }
    if (grid_.program.communicates &&
        (is_circling() || instructions - instructions_before >= instructions_per_turn ||
         global_polls() - polls_before_turn_ >= global_polls_per_turn)) {
      return false;
    }
  }
}

bool ClusterRunner::polls_host() const {
  return std::ranges::any_of(cluster_.blocks, &Block::polls_host);
}

std::uint64_t ClusterRunner::global_polls() const {
  std::uint64_t total = 0;
  for (const Block* block : cluster_.blocks) {
    total += block->global_polls;
  }
  return total;
}

Counts ClusterRunner::counts() const {
  Counts total;
  for (const Block* block : cluster_.blocks) {
    total += block->counts;
  }
  return total;
}

std::string ClusterRunner::take_printed() {
  std::string text;
  for (Block* block : cluster_.blocks) {
    text += std::exchange(block->printed, {});
  }
  return text;
}

std::string ClusterRunner::state() const {
  std::string all;
  for (const BlockRunner& runner : blocks_) {
    runner.append_state(all);
  }
  return all;
}

std::vector<ClusterRunner::Stand> ClusterRunner::stands() const {
  std::vector<Stand> all;
  for (const BlockRunner& runner : blocks_) {
    for (const WarpRunner::Stand& stand : runner.stands()) {
      all.push_back({stand, &runner.block()});
    }
  }
  return all;
}

bool ClusterRunner::do_all_wait() const {
  return std::ranges::all_of(stands(), [](const Stand& each) {
    return each.waits || is_polling(*each.block, each.thread);
  });
}

Fault ClusterRunner::deadlock() const {
  const std::vector<Stand> all = stands();
  const Stand& first = all.front();
  const auto other =
      std::ranges::find_if(all, [&](const auto& each) { return each.step != first.step; });
  const std::string why =
      other == all.end()
          ? "it waits for threads that never arrive"
          : fmt::format("{}{} waits elsewhere, at {} ({})",
                        other->block->name_thread(other->thread),
                        other->block == first.block ? "" : " of " + other->block->name(),
                        grid_.program.origins[other->step->origin].place(),
                        grid_.program.origins[other->step->origin].text);
  return {Fault::Kind::deadlock,
          fmt::format("deadlock: a barrier can never complete, since {}; {}", why,
                      first.block->whereabouts(*first.step, first.thread))};
}

Fault ClusterRunner::endless(bool is_proven) const {
  const std::vector<Stand> all = stands();
  if (is_proven && do_all_wait()) {
    if (std::optional<Fault> stuck = stuck_mbarriers(cluster_)) {
      return *stuck;
    }
  }
  const auto looping = std::ranges::find(all, false, &Stand::waits);
  const auto waiting = std::ranges::find(all, true, &Stand::waits);
  const Stand& culprit = looping == all.end() ? all.front() : *looping;
  const std::string place = culprit.block->whereabouts(*culprit.step, culprit.thread);
  if (polls_host()) {
    return unsupported(
        "it waits on pinned or managed memory, and the simulator cannot tell whether that ends, "
        "since it runs a kernel to its end before the host goes on; " +
        place);
  }
  std::string what = is_proven ? "an endless loop: the block keeps coming back to the same state"
                               : fmt::format(
                                     "probably an endless loop: no end after {} instructions "
                                     "(--instruction-limit raises that)",
                                     grid_.options.instruction_limit);
  if (looping != all.end() && waiting != all.end()) {
    what += fmt::format(", while {} waits at a barrier at {}",
                        waiting->block->name_thread(waiting->thread),
                        grid_.program.origins[waiting->step->origin].place());
  }
  return {Fault::Kind::endless_loop, what + "; " + place};
}

}  // namespace ulpgate::ptx

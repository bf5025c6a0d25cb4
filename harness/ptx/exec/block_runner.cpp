#include "harness/ptx/exec/block_runner.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <utility>

#include "harness/ptx/exec/cluster.h"
#include "harness/ptx/hopper/state.h"
#include "harness/ptx/lower/scopes.h"

namespace ulpgate::ptx {
namespace {

/// Long enough that real loops run whole between barriers.
constexpr int loops_per_turn = 1 << 14;
/// A seeded schedule also cuts turns short, at random up to this.
constexpr int loops_per_seeded_turn = 64;

}  // namespace

BlockRunner::BlockRunner(Grid& grid, Cluster& cluster, unsigned rank) : grid_(grid) {
  const Launch& launch = grid.launch;
  const std::uint64_t own_bytes = grid.program.static_shared_bytes + launch.dynamic_shared_bytes;
  const std::uint64_t reserved_start = rounded_up(own_bytes, 128);
  shared_.resize(grid.program.uses_reserved_shared ? reserved_start + reserved_shared_bytes
                                                   : own_bytes);
  shared_taint_.resize(shared_.size());
  block_.program = &grid.program;
  block_.options = &grid.options;
  block_.size = launch.block;
  block_.global = &grid.memory;
  block_.parameters = {window_of(Space::parameter), grid.parameters.size(), grid.parameters.data()};
  block_.shared = {window_of(Space::shared), shared_.size(), shared_.data(), shared_taint_.data()};

  block_.cluster = &cluster;
  block_.rank = rank;
  block_.ordering = &cluster.ordering;
  if (grid.program.has_async_state) {
    async_ = std::make_unique<AsyncBlock>();
    block_.async = async_.get();
  }

  const unsigned warps = grid.block_warps();
  warps_.reserve(warps);
  order_.resize(warps);
  for (unsigned number = 0; number < warps; ++number) {
    const Warp& warp = *block_.warps.emplace_back(&warps_.emplace_back(block_, number).warp());
    for (unsigned lane = 0; lane < warp_size; ++lane) {
      const Extent thread = coordinates(warp.thread(lane), launch.block);
      for (unsigned axis = 0; axis < 3; ++axis) {
        warp.lanes<std::uint32_t>(place_of(Special::thread, axis))[lane] = thread[axis];
      }
      warp.lanes<std::uint32_t>(place_of(Special::warp))[lane] = number;
    }
  }
  for (unsigned axis = 0; axis < 3; ++axis) {
    set_special(Special::block_size, axis, launch.block[axis]);
    set_special(Special::grid_size, axis, launch.grid[axis]);
  }
  set_special(Special::dynamic_shared, 0, launch.dynamic_shared_bytes);
  set_special(Special::total_shared, 0, own_bytes);
  set_special(Special::reserved_shared, 0, reserved_start);
  set_special(Special::multiprocessors, 0, grid.options.arch.multiprocessors);
  set_special(Special::workspace_high, 0, grid.workspace >> 32U);
  set_special(Special::workspace_low, 0, grid.workspace);
}

BlockRunner::~BlockRunner() = default;

void BlockRunner::set_special(Special special, unsigned axis, std::uint64_t value) {
  for (const WarpRunner& runner : warps_) {
    std::fill_n(runner.warp().lanes<std::uint32_t>(place_of(special, axis)), warp_size,
                static_cast<std::uint32_t>(value));
  }
}

void BlockRunner::set_cluster_registers() {
  for (unsigned axis = 0; axis < 3; ++axis) {
    const unsigned size = grid_.cluster[axis];
    set_special(Special::cluster, axis, block_.position[axis] / size);
    set_special(Special::cluster_count, axis, grid_.launch.grid[axis] / size);
    set_special(Special::block_in_cluster, axis, block_.position[axis] % size);
    set_special(Special::cluster_size, axis, size);
  }
  set_special(Special::rank, 0, block_.rank);
  set_special(Special::ranks, 0, grid_.cluster_blocks());
  set_special(Special::has_clusters, 0, cluster_of(grid_.program, grid_.launch) ? 1 : 0);
}

void BlockRunner::start(const Extent& position, WriteBuffer& writes, AccessLog* log) {
  const std::uint64_t number = number_of(position, grid_.launch.grid);
  // What a kernel reads before writing it is NaN, and not what the last block left.
  std::ranges::fill(shared_, unset);
  std::ranges::fill(shared_taint_, unset);
  block_.position = position;
  block_.writes = &writes;
  block_.log = log;
  block_.recorder =
      grid_.launch.before_wait != nullptr ? grid_.launch.before_wait : grid_.memory.recorder;
  block_.has_ended = false;
  block_.visits.clear();
  block_.lock_clock.clear();
  for (Barrier& barrier : block_.barriers) {
    barrier.warps = 0;
    barrier.clock.clear();
  }
  block_.open_votes = {};
  block_.counts = {};
  block_.global_polls = 0;
  block_.clock_reads = 0;
  block_.first_taint.clear();
  if (async_) {
    async_->start(block_);
  }
  for (unsigned warp = 0; warp < warps_.size(); ++warp) {
    const unsigned lanes = std::min(grid_.launch.threads() - warp * warp_size, warp_size);
    warps_[warp].start(all_lanes >> (warp_size - lanes));
  }
  for (unsigned axis = 0; axis < 3; ++axis) {
    set_special(Special::block, axis, block_.position[axis]);
  }
  if (grid_.program.reads_cluster) {
    set_cluster_registers();
  }
  set_special(Special::multiprocessor, 0, number % grid_.options.arch.multiprocessors);
  random_ = grid_.options.schedule_seed == 0 ? 0 : random_bits(grid_.options.schedule_seed, number);
}

void BlockRunner::choose_order() {
  std::iota(order_.begin(), order_.end(), 0U);
  if (grid_.options.schedule_seed != 0) {
    random_ = random_bits(random_, 0);
    shuffle(order_, random_);
  }
  if (grid_.options.warp_order == WarpOrder::reverse) {
    std::ranges::reverse(order_);
  }
}

bool BlockRunner::run_warps() {
  choose_order();
  const int loops = grid_.options.schedule_seed == 0
                        ? loops_per_turn
                        : 1 + static_cast<int>(random_ % loops_per_seeded_turn);
  bool moved = false;
  for (const unsigned number : order_) {
    WarpRunner& runner = warps_[number];
    try {
      moved = runner.run(loops) || moved;
    } catch (const Fault& fault) {
      const Step& step = runner.current_step();
      if (fault.kind() == Fault::Kind::unsupported) {
        throw unsupported(
            fmt::format("{} ({})", fault.what(), grid_.program.origins[step.origin].place()));
      }
      const unsigned thread = runner.warp().thread(runner.warp().faulting_lane);
      throw Fault(fault.kind(),
                  fmt::format("{}; {}", fault.what(), block_.whereabouts(step, thread)));
    }
  }
  return moved;
}

/// Which warps a GPU then lets pass together is a matter of luck.
void BlockRunner::check_not_crowded(unsigned barrier, unsigned warps) const {
  unsigned waiting = 0;
  for (const WarpRunner& runner : warps_) {
    if (grid_.options.finds_races && runner.waits_at(barrier) && ++waiting > warps) {
      const WarpRunner::Stand stand = runner.stands().front();
      throw Fault(
          Fault::Kind::race,
          fmt::format("more threads wait at barrier {} than the {} that it counts; {}", barrier,
                      warps * warp_size, block_.whereabouts(*stand.step, stand.thread)));
    }
  }
}

bool BlockRunner::open_barriers() {
  const auto living = static_cast<unsigned>(std::ranges::count(warps_, false, &WarpRunner::done));
  bool opened = false;
  for (unsigned number = 0; number < block_.barriers.size(); ++number) {
    Barrier& barrier = block_.barriers.at(number);
    const unsigned wanted = barrier.threads == 0 ? living : barrier.threads / warp_size;
    if (barrier.warps == 0 || barrier.warps < wanted) {
      continue;
    }
    if (barrier.warps > wanted && wanted > 1) {
      check_not_crowded(number, wanted);
    }
    barrier.warps -= std::max(wanted, 1U);
    block_.closed_votes.at(number) = std::exchange(block_.open_votes.at(number), {});
    for (unsigned warp = 0; warp < warps_.size(); ++warp) {
      if (warps_[warp].release(number) && barrier.threads != 0) {
        block_.ordering->acquire(block_.warps[warp]->in_cluster, barrier.clock);
      }
    }
    if (barrier.threads == 0) {
      block_.ordering->meet_block(block_.rank);
    }
    opened = true;
  }
  return opened;
}

bool BlockRunner::run_round() {
  const bool moved = run_warps();
  if (!std::ranges::all_of(warps_, &WarpRunner::done)) {
    return open_barriers() || moved;
  }
  block_.has_ended = true;
  if (async_) {
    finish_async(block_);
  }
  check_visits_over(block_);
  return true;
}

void BlockRunner::append_state(std::string& state) const {
  state.append(reinterpret_cast<const char*>(shared_.data()), shared_.size());
  for (const WarpRunner& runner : warps_) {
    runner.append_state(state);
  }
  for (const Barrier& barrier : block_.barriers) {
    state += static_cast<char>(barrier.warps);
  }
  if (async_) {
    async_->append_state(state);
  }
}

std::vector<WarpRunner::Stand> BlockRunner::stands() const {
  std::vector<WarpRunner::Stand> all;
  for (const WarpRunner& runner : warps_) {
    std::ranges::copy(runner.stands(), std::back_inserter(all));
  }
  return all;
}

}  // namespace ulpgate::ptx

#include "harness/ptx/exec/block_runner.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <utility>

#include "harness/ptx/lower/scopes.h"

namespace ulpgate::ptx {
namespace {

/// Long enough that real loops run whole between barriers.
constexpr int loops_per_turn = 1 << 14;
/// A seeded schedule also cuts turns short, at random up to this.
constexpr int loops_per_seeded_turn = 64;

// A block that communicates lets others run after so much work, or so many looks at a flag.
constexpr std::uint64_t instructions_per_turn = 1U << 22U;
constexpr std::uint64_t global_polls_per_turn = 64;
/// What one such look counts for, when it comes to suspecting a loop.
constexpr std::uint64_t work_per_poll = 1024;

}  // namespace

BlockRunner::BlockRunner(Grid& grid) : grid_(grid) {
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

  const unsigned warps = (launch.threads() + warp_size - 1) / warp_size;
  if (grid.options.finds_races && !shared_.empty()) {
    block_.races.emplace(shared_.size(), warps);
  }
  warps_.reserve(warps);
  order_.resize(warps);
  for (unsigned number = 0; number < warps; ++number) {
    const Warp& warp = warps_.emplace_back(block_, number).warp();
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

void BlockRunner::set_special(Special special, unsigned axis, std::uint64_t value) {
  for (const WarpRunner& runner : warps_) {
    std::fill_n(runner.warp().lanes<std::uint32_t>(place_of(special, axis)), warp_size,
                static_cast<std::uint32_t>(value));
  }
}

void BlockRunner::start(std::uint64_t number, WriteBuffer& writes, AccessLog& log) {
  // What a kernel reads before writing it is NaN, and not what the last block left.
  std::ranges::fill(shared_, unset);
  std::ranges::fill(shared_taint_, unset);
  block_.position = coordinates(number, grid_.launch.grid);
  block_.writes = &writes;
  if (grid_.races) {
    log.start(*grid_.races, number);
    block_.log = &log;
  }
  for (Barrier& barrier : block_.barriers) {
    barrier.warps = 0;
  }
  block_.open_votes = {};
  block_.counts = {};
  block_.global_polls = 0;
  block_.clock_reads = 0;
  block_.first_taint.clear();
  if (block_.races) {
    block_.races->meet_all();
  }
  for (unsigned warp = 0; warp < warps_.size(); ++warp) {
    const unsigned lanes = std::min(grid_.launch.threads() - warp * warp_size, warp_size);
    warps_[warp].start(all_lanes >> (warp_size - lanes));
  }
  for (unsigned axis = 0; axis < 3; ++axis) {
    set_special(Special::block, axis, block_.position[axis]);
  }
  set_special(Special::multiprocessor, 0, number % grid_.options.arch.multiprocessors);
  random_ = grid_.options.schedule_seed == 0 ? 0 : random_bits(grid_.options.schedule_seed, number);
  watch_ = {};
  circling_at_.reset();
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

bool BlockRunner::open_barriers() {
  const auto living = static_cast<unsigned>(std::ranges::count(warps_, false, &WarpRunner::done));
  bool opened = false;
  for (unsigned number = 0; number < block_.barriers.size(); ++number) {
    Barrier& barrier = block_.barriers.at(number);
    const unsigned wanted = barrier.threads == 0 ? living : barrier.threads / warp_size;
    if (barrier.warps == 0 || barrier.warps < wanted) {
      continue;
    }
    barrier.warps -= std::max(wanted, 1U);
    block_.closed_votes.at(number) = std::exchange(block_.open_votes.at(number), {});
    for (unsigned warp = 0; warp < warps_.size(); ++warp) {
      if (warps_[warp].release(number) && block_.races && barrier.threads != 0) {
        block_.races->acquire(warp, barrier.clock);
      }
    }
    if (block_.races && barrier.threads == 0) {
      block_.races->meet_all();
    }
    opened = true;
  }
  return opened;
}

bool BlockRunner::run() {
  const std::uint64_t instructions_before = block_.counts.instructions;
  polls_before_turn_ = block_.global_polls;
  block_.polls_host = false;
  while (true) {
    const bool moved = run_warps();
    if (std::ranges::all_of(warps_, &WarpRunner::done)) {
      return true;
    }
    const std::uint64_t instructions = block_.counts.instructions;
    const std::uint64_t changes = block_.writes->changes;
    if (watch_.observe(instructions + work_per_poll * block_.global_polls, changes,
                       [this] { return state(); })) {
      circling_at_ = changes;
    }
    if (instructions > grid_.options.instruction_limit ||
        (is_circling() && !grid_.program.communicates)) {
      throw endless(is_circling());
    }
    const bool pauses =
        grid_.program.communicates &&
        (is_circling() || instructions - instructions_before >= instructions_per_turn ||
         block_.global_polls - polls_before_turn_ >= global_polls_per_turn);
    if (!open_barriers() && !moved) {
      throw deadlock();
    }
    if (pauses) {
      return false;
    }
  }
}

std::string BlockRunner::state() const {
  std::string all(reinterpret_cast<const char*>(shared_.data()), shared_.size());
  for (const WarpRunner& runner : warps_) {
    runner.append_state(all);
  }
  for (const Barrier& barrier : block_.barriers) {
    all += static_cast<char>(barrier.warps);
  }
  return all;
}

std::vector<WarpRunner::Stand> BlockRunner::stands() const {
  std::vector<WarpRunner::Stand> all;
  for (const WarpRunner& runner : warps_) {
    std::ranges::copy(runner.stands(), std::back_inserter(all));
  }
  return all;
}

Fault BlockRunner::deadlock() const {
  const std::vector<WarpRunner::Stand> all = stands();
  const WarpRunner::Stand& first = all.front();
  const auto other =
      std::ranges::find_if(all, [&](const auto& each) { return each.step != first.step; });
  const std::string why =
      other == all.end()
          ? "it waits for threads that never arrive"
          : fmt::format("{} waits elsewhere, at {}", block_.name_thread(other->thread),
                        grid_.program.origins[other->step->origin].place());
  return {Fault::Kind::deadlock, fmt::format("deadlock: a barrier can never complete, since {}; {}",
                                             why, block_.whereabouts(*first.step, first.thread))};
}

Fault BlockRunner::endless(bool is_proven) const {
  const std::vector<WarpRunner::Stand> all = stands();
  const auto looping = std::ranges::find(all, false, &WarpRunner::Stand::waits);
  const auto waiting = std::ranges::find(all, true, &WarpRunner::Stand::waits);
  const WarpRunner::Stand& culprit = looping == all.end() ? all.front() : *looping;
  const std::string place = block_.whereabouts(*culprit.step, culprit.thread);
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
    what += fmt::format(", while {} waits at a barrier at {}", block_.name_thread(waiting->thread),
                        grid_.program.origins[waiting->step->origin].place());
  }
  return {Fault::Kind::endless_loop, what + "; " + place};
}

}  // namespace ulpgate::ptx

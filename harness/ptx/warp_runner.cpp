#include "harness/ptx/warp_runner.h"

#include <algorithm>
#include <utility>

#include "reference/vectorise.h"

namespace ulpgate::ptx {
namespace {

// Long enough that real loops run whole between barriers, and short enough that a lane which
// spins on another's flag soon lets it run.
constexpr int loops_per_turn = 1 << 14;

/// Runs plain steps from `step` until `stop`, or a step that is not plain, for which it leaves the
/// active lanes set. `step` keeps up, so that a fault can be placed.
ULPGATE_VECTORISED void run_plain_steps(Warp& warp, Mask lanes, const Step*& step,
                                        const Step* stop) {
  for (const Step* at = step; at != stop; step = ++at) {
    warp.active = lanes;
    if (at->guard != Step::unguarded) {
      warp.active &= at->guard_negated ? ~warp.where(at->guard) : warp.where(at->guard);
    }
    if (warp.active == 0) {
      continue;
    }
    warp.block->counts.instructions += at->origin == warp.last_origin ? 0 : 1;
    warp.last_origin = at->origin;
    if (at->flow != Flow::plain) {
      return;
    }
    at->handler(warp, *at);
  }
}

// Through a pointer that the compiler cannot see through, because handlers throw.
auto* volatile const plain_steps = run_plain_steps;

}  // namespace

WarpRunner::WarpRunner(Block& block, Barriers& barriers)
    : barriers_(&barriers),
      registers_(block.program->registers.size() / sizeof(CacheLine)),
      local_(block.program->local_bytes * warp_size) {
  warp_.block = &block;
}

void WarpRunner::start(Mask lanes) {
  const Program& program = *warp_.block->program;
  warp_.registers = reinterpret_cast<std::byte*>(registers_.data());
  warp_.local = local_.data();
  warp_.copies.clear();
  warp_.last_origin = UINT32_MAX;
  std::ranges::copy(program.registers, warp_.registers);
  std::ranges::fill(local_, std::byte{0xff});
  current_ = program.steps.data();
  paths_ = {{current_, lanes}};
  living_ = lanes;
  arrived_ = false;
}

void WarpRunner::add(const Path& path) {
  if (path.lanes == 0) {
    return;
  }
  // Lanes that have yet to reach a barrier do not join those that have.
  const auto same = std::ranges::find_if(paths_, [&](const Path& other) {
    return other.step == path.step &&
           (other.state == State::at_barrier) == (path.state == State::at_barrier);
  });
  if (same == paths_.end()) {
    paths_.insert(std::ranges::upper_bound(paths_, path.step, std::less(), &Path::step), path);
    return;
  }
  same->lanes |= path.lanes;
  same->state = path.state == State::gathering ? State::ready : path.state;
}

bool WarpRunner::run() {
  bool moved = false;
  loops_left_ = loops_per_turn;
  for (Path& path : paths_) {
    path.state = path.state == State::resting ? State::ready : path.state;
  }
  while (true) {
    const auto next = std::ranges::find(paths_, State::ready, &Path::state);
    if (next == paths_.end()) {
      arrive_if_whole();
      return moved;
    }
    const Path path = *next;
    paths_.erase(next);
    follow(path);
    wake_gathered();
    moved = true;
  }
}

void WarpRunner::follow(Path path) {
  const auto ahead = std::ranges::upper_bound(paths_, path.step, std::less(), &Path::step);
  const Step* meeting = ahead == paths_.end() ? nullptr : ahead->step;
  current_ = path.step;
  while (true) {
    plain_steps(warp_, path.lanes, current_, meeting);
    path.step = current_;
    if (current_ == meeting || !steer(path)) {
      add(path);
      return;
    }
    current_ = path.step;
  }
}

bool WarpRunner::steer(Path& path) {
  const Step& step = *path.step;
  switch (step.flow) {
    case Flow::branch:
      return branch(path);
    case Flow::exit:
      living_ &= ~warp_.active;
      path = {&step + 1, path.lanes & ~warp_.active};
      return false;
    case Flow::barrier:
      meet_barrier(path);
      return false;
    default:
      return gather(path);
  }
}

bool WarpRunner::branch(Path& path) {
  const Step* target = &warp_.block->program->steps[static_cast<std::size_t>(path.step->immediate)];
  add({path.step + 1, path.lanes & ~warp_.active});
  const bool tired = target <= path.step && --loops_left_ == 0;
  loops_left_ = tired ? loops_per_turn : loops_left_;
  path = {target, warp_.active, tired ? State::resting : State::ready};
  return paths_.empty() && !tired;
}

bool WarpRunner::gather(Path& path) {
  const Step& step = *path.step;
  Mask awaited = 0;
  if (step.flow == Flow::arrive) {
    awaited = all_lanes;
  } else if (path.lanes != living_) {
    const std::uint32_t* members = warp_.lanes<std::uint32_t>(step.operands.at(step.count - 1U));
    for_each_lane(warp_.active, [&](unsigned lane) { awaited |= members[lane]; });
  }
  if ((awaited & living_ & ~path.lanes) != 0) {
    path.state = State::gathering;
    path.awaited = awaited;
    return false;
  }
  if (step.flow == Flow::arrive) {
    const unsigned lane = warp_.first_lane();
    Barrier& barrier = barriers_->at(warp_.lanes<std::uint32_t>(step.operands[0])[lane] % 16);
    barrier = {barrier.warps + 1, warp_.lanes<std::uint32_t>(step.operands[1])[lane]};
  } else if (step.handler != nullptr) {
    step.handler(warp_, step);
  }
  ++path.step;
  return true;
}

void WarpRunner::meet_barrier(Path& path) {
  const Step& step = *path.step;
  const unsigned lane = warp_.first_lane();
  barrier_ = warp_.lanes<std::uint32_t>(step.operands[0])[lane];
  if (barrier_ >= barriers_->size()) {
    warp_.fault(lane, Fault::Kind::illegal_instruction, "a block has only 16 barriers");
  }
  barriers_->at(barrier_).threads = warp_.lanes<std::uint32_t>(step.operands[1])[lane];
  add({&step + 1, path.lanes & ~warp_.active});
  path = {&step, warp_.active, State::at_barrier};
}

void WarpRunner::wake_gathered() {
  const auto is_syncing = [](const Path& path) {
    return path.state == State::gathering && path.step->flow == Flow::warp_sync;
  };
  Mask syncing = 0;
  for (Path& path : paths_) {
    // The lanes that it waited for may have ended.
    if (path.state == State::gathering && (path.awaited & living_ & ~path.lanes) == 0) {
      path.state = State::ready;
    }
    syncing |= is_syncing(path) ? path.lanes : 0;
  }
  if (syncing == 0) {
    return;
  }
  for (Path path : std::exchange(paths_, {})) {
    if (is_syncing(path) && (path.awaited & living_ & ~syncing) == 0) {
      path = {path.step + 1, path.lanes};
    }
    add(path);
  }
}

void WarpRunner::arrive_if_whole() {
  const auto is_waiting = [](const Path& path) { return path.state == State::at_barrier; };
  if (!arrived_ && !paths_.empty() && std::ranges::all_of(paths_, is_waiting)) {
    arrived_ = true;
    ++barriers_->at(barrier_).warps;
  }
}

void WarpRunner::release(unsigned barrier) {
  if (arrived_ && barrier_ == barrier) {
    arrived_ = false;
    for (Path& path : paths_) {
      path = {path.step + 1, path.lanes};
    }
  }
}

}  // namespace ulpgate::ptx

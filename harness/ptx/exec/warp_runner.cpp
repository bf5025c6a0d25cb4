#include "harness/ptx/exec/warp_runner.h"

#include <algorithm>
#include <utility>

#include "reference/numbers/vectorise.h"

namespace ulpgate::ptx {
namespace {

void count(Warp& warp, const Step& step) {
  if (warp.active != 0) {
    warp.block->counts.instructions += step.origin == warp.last_origin ? 0 : 1;
    warp.last_origin = step.origin;
  }
}

/// Runs plain steps from `step` until `stop`, or a step that is not plain, for which it leaves the
/// active lanes set. `step` keeps up, so that a fault can be placed.
ULPGATE_VECTORISED void run_plain_steps(Warp& warp, TaintedBranches& tainted_branches, Mask lanes,
                                        const Step*& step, const Step* stop) {
  for (const Step* at = step; at != stop; step = ++at) {
    warp.active = warp.guarded(*at, lanes);
    if (warp.shadow != nullptr) [[unlikely]] {
      const Mask shadow_active = tainted_branches.enter(warp, *at, lanes);
      if (at->flow == Flow::plain) {
        count(warp, *at);
        run_with_shadow(warp, *at, shadow_active);
        continue;
      }
    }
    if (warp.active == 0) {
      continue;
    }
    count(warp, *at);
    if (at->flow != Flow::plain) {
      return;
    }
    at->handler(warp, *at);
  }
}

// Through a pointer that the compiler cannot see through, because handlers throw.
auto* volatile const plain_steps = run_plain_steps;

Mask members_of(const Warp& warp, const Step& step, unsigned lane) {
  return warp.lanes<Mask>(step.operands[step.count - 1U])[lane];
}

template <class T>
void append_bytes(std::string& state, std::span<T> items) {
  state.append(reinterpret_cast<const char*>(items.data()), items.size_bytes());
}

}  // namespace

WarpRunner::WarpRunner(Block& block, unsigned number)
    : registers_(block.program->registers.size() / sizeof(CacheLine)) {
  warp_.block = &block;
  warp_.number = number;
  warp_.in_cluster = block.rank * block.ordering->block_warps() + number;
  warp_.registers = reinterpret_cast<std::byte*>(registers_.data());
  std::ranges::copy(block.program->registers, warp_.registers);
}

void WarpRunner::start(Mask lanes) {
  const Program& program = *warp_.block->program;
  std::fill(warp_.registers + program.lasting_start, warp_.registers + program.registers.size(),
            unset);
  warp_.shadow = nullptr;
  warp_.unsure = 0;
  warp_.has_run_butterfly = false;
  warp_.local_bytes = program.local_bytes;
  warp_.local.assign(program.local_bytes * warp_size, unset);
  warp_.local_taint = warp_.local;
  for_each_lane(program.routines.empty() ? 0 : all_lanes,
                [&](unsigned lane) { warp_.frames[lane].clear(); });
  warp_.copies.clear();
  warp_.last_origin = UINT32_MAX;
  tainted_branches_.start();
  current_ = program.steps.data();
  paths_ = {{current_, lanes}};
  warp_.living = lanes;
  arrived_ = false;
}

void WarpRunner::add(const Path& path) {
  if (path.lanes == 0) {
    return;
  }
  // Lanes that have yet to reach a barrier do not join those that have.
  const auto same = std::ranges::find_if(paths_, [&](const Path& other) {
    return other.step == path.step &&
           (other.state == State::at_barrier) == (path.state == State::at_barrier) &&
           other.barrier == path.barrier;
  });
  if (same == paths_.end()) {
    paths_.insert(std::ranges::upper_bound(paths_, path.step, std::less(), &Path::step), path);
    return;
  }
  same->lanes |= path.lanes;
  same->state = path.state == State::gathering ? State::ready : path.state;
}

bool WarpRunner::run(int loops_per_turn) {
  bool moved = retry_blocked();
  loops_left_ = loops_per_turn;
  warp_.polls = 0;
  for (Path& path : paths_) {
    path.state = path.state == State::resting ? State::ready : path.state;
  }
  while (true) {
    const auto next = std::ranges::find(paths_, State::ready, &Path::state);
    if (next == paths_.end() && join_gathered()) {
      moved = true;
      continue;
    }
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
    plain_steps(warp_, tainted_branches_, path.lanes, current_, meeting);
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
      warp_.living &= ~warp_.active;
      path = {&step + 1, path.lanes & ~warp_.active};
      return false;
    case Flow::barrier:
      meet_barrier(path);
      return false;
    case Flow::wait:
      return try_to_pass(path);
    default:
      return gather(path);
  }
}

bool WarpRunner::branch(Path& path) {
  const Step* target = &warp_.block->program->steps[static_cast<std::size_t>(path.step->immediate)];
  add({path.step + 1, path.lanes & ~warp_.active});
  const bool loops = target <= path.step;
  const bool tired = loops && (--loops_left_ <= 0 || warp_.polls >= Warp::polls_per_turn);
  // A loop may be a single instruction.
  warp_.last_origin = loops ? UINT32_MAX : warp_.last_origin;
  path = {target, warp_.active, tired ? State::resting : State::ready};
  return paths_.empty() && !tired;
}

bool WarpRunner::gather(Path& path) {
  const Step& step = *path.step;
  Mask awaited = 0;
  if (step.flow == Flow::arrive) {
    awaited = all_lanes;
  } else if (path.lanes != warp_.living) {
    for_each_lane(warp_.active, [&](unsigned lane) { awaited |= members_of(warp_, step, lane); });
  }
  if ((awaited & warp_.living & ~path.lanes) != 0) {
    path.state = State::gathering;
    path.awaited = awaited;
    return false;
  }
  if (step.flow == Flow::arrive) {
    const unsigned lane = warp_.first_lane();
    arrive(warp_.lanes<std::uint32_t>(step.operands[0])[lane] % Block::barrier_count,
           warp_.lanes<std::uint32_t>(step.operands[1])[lane]);
  } else {
    // Around it, since ldmatrix and stmatrix touch memory for other lanes.
    note_meeting(step, warp_.active);
    if (step.handler != nullptr) {
      run_with_shadow(warp_, step, warp_.active);
    }
    note_meeting(step, step.is_once ? warp_.active : 0);
  }
  ++path.step;
  return true;
}

void WarpRunner::note_meeting(const Step& step, Mask lanes) {
  while (warp_.block->races != nullptr && lanes != 0) {
    const auto lane = static_cast<unsigned>(std::countr_zero(lanes));
    const Mask group = members_of(warp_, step, lane) | lane_bits[lane];
    warp_.block->ordering->meet_lanes(warp_.in_cluster, group & (lanes | ~warp_.living));
    lanes &= ~group;
  }
}

void WarpRunner::arrive(unsigned barrier, unsigned threads) const {
  Block& block = *warp_.block;
  ++block.barriers.at(barrier).warps;
  block.barriers.at(barrier).threads = threads;
  if (threads != 0) {
    block.ordering->release(warp_.in_cluster, block.barriers.at(barrier).clock);
  }
}

void WarpRunner::meet_barrier(Path& path) {
  const Step& step = *path.step;
  const unsigned lane = warp_.first_lane();
  const std::uint32_t* numbers = warp_.lanes<std::uint32_t>(step.operands[0]);
  if (numbers[lane] >= Block::barrier_count) {
    warp_.fault(lane, Fault::Kind::illegal_instruction, "a block has only 16 barriers");
  }
  add({&step + 1, path.lanes & ~warp_.active});
  path = {&step, warp_.active, State::at_barrier, 0, numbers[lane]};
}

bool WarpRunner::try_to_pass(Path& path) {
  const Step& step = *path.step;
  step.handler(warp_, step);
  if (!std::exchange(warp_.must_wait, false)) {
    ++path.step;
    return true;
  }
  add({&step + 1, path.lanes & ~warp_.active});
  path = {&step, warp_.active, State::blocked};
  return false;
}

bool WarpRunner::retry_blocked() {
  if (std::ranges::find(paths_, State::blocked, &Path::state) == paths_.end()) {
    return false;
  }
  bool moved = false;
  for (Path path : std::exchange(paths_, {})) {
    if (path.state == State::blocked) {
      current_ = path.step;
      warp_.active = path.lanes;
      path.state = State::ready;
      moved = try_to_pass(path) || moved;
    }
    add(path);
  }
  return moved;
}

void WarpRunner::wake_gathered() {
  const auto is_syncing = [](const Path& path) {
    return path.state == State::gathering && path.step->flow == Flow::warp_sync;
  };
  Mask syncing = 0;
  for (Path& path : paths_) {
    // The lanes that it waited for may have ended.
    if (path.state == State::gathering && (path.awaited & warp_.living & ~path.lanes) == 0) {
      path.state = State::ready;
    }
    syncing |= is_syncing(path) ? path.lanes : 0;
  }
  if (syncing == 0) {
    return;
  }
  for (Path path : std::exchange(paths_, {})) {
    if (is_syncing(path) && (path.awaited & warp_.living & ~syncing) == 0) {
      warp_.block->ordering->meet_lanes(warp_.in_cluster, path.awaited);
      path = {path.step + 1, path.lanes};
    }
    add(path);
  }
}

/// Since Volta, the lanes of a shuffle or vote may come to it at different instructions.
bool WarpRunner::join_gathered() {
  for (const Path& path : paths_) {
    const Step& step = *path.step;
    if (path.state != State::gathering || step.flow != Flow::collective || step.is_once ||
        step.count > scratch_count) {
      continue;
    }
    Mask lanes = 0;
    for (const Path& other : paths_) {
      const bool is_alike = other.state == State::gathering && other.awaited == path.awaited &&
                            other.step->handler == step.handler &&
                            other.step->immediate == step.immediate;
      lanes |= is_alike ? other.lanes : 0;
    }
    if ((path.awaited & warp_.living & ~lanes) == 0) {
      run_jointly(step, lanes);
      return true;
    }
  }
  return false;
}

void WarpRunner::run_jointly(const Step& first, Mask lanes) {
  Step joint = first;
  for (unsigned i = 0; i < joint.count; ++i) {
    joint.operands.at(i) = place_of(Special::scratch, i);
  }
  const auto move = [&](const Path& path, std::uint32_t to, std::uint32_t from) {
    for_each_lane(path.lanes & lanes, [&](unsigned lane) {
      warp_.lanes<std::uint32_t>(to)[lane] = warp_.lanes<std::uint32_t>(from)[lane];
      warp_.shadow_lanes<std::uint32_t>(to)[lane] = warp_.shadow_lanes<std::uint32_t>(from)[lane];
    });
  };
  for (const Path& path : paths_) {
    for (unsigned i = joint.outputs; i < joint.count; ++i) {
      move(path, joint.operands.at(i), path.step->operands.at(i));
    }
  }
  warp_.active = lanes;
  note_meeting(joint, lanes);
  run_with_shadow(warp_, joint, lanes);
  for (const Path& path : std::exchange(paths_, {})) {
    for (unsigned i = 0; i < joint.outputs; ++i) {
      move(path, path.step->operands.at(i), joint.operands.at(i));
    }
    add((path.lanes & lanes) == 0 ? path : Path{path.step + 1, path.lanes});
  }
}

void WarpRunner::arrive_if_whole() {
  const auto is_waiting = [&](const Path& path) {
    return path.state == State::at_barrier && path.barrier == paths_.front().barrier;
  };
  if (!arrived_ && !paths_.empty() && std::ranges::all_of(paths_, is_waiting)) {
    const Path& path = paths_.front();
    arrived_ = true;
    arrive(path.barrier,
           warp_.lanes<std::uint32_t>(path.step->operands[1])[std::countr_zero(path.lanes)]);
  }
}

bool WarpRunner::release(unsigned barrier) {
  if (!waits_at(barrier)) {
    return false;
  }
  arrived_ = false;
  for (Path& path : paths_) {
    path = {path.step + 1, path.lanes};
  }
  return true;
}

std::vector<WarpRunner::Stand> WarpRunner::stands() const {
  std::vector<Stand> all;
  all.reserve(paths_.size());
  for (const Path& path : paths_) {
    all.push_back({path.step, warp_.thread(static_cast<unsigned>(std::countr_zero(path.lanes))),
                   path.state != State::ready && path.state != State::resting});
  }
  return all;
}

void WarpRunner::append_state(std::string& state) const {
  for (const Path& path : paths_) {
    const std::array<std::uintptr_t, 4> words = {reinterpret_cast<std::uintptr_t>(path.step),
                                                 path.lanes, static_cast<unsigned>(path.state),
                                                 warp_.frames[std::countr_zero(path.lanes)].size()};
    append_bytes(state, std::span<const std::uintptr_t>(words));
  }
  append_bytes(state, std::span(registers_));
  append_bytes(state, std::span(warp_.local));
  for (const std::vector<Frame>& frames : warp_.frames) {
    for (const Frame& frame : frames) {
      state += std::to_string(frame.call);
      append_bytes(state, std::span(frame.saved));
    }
  }
}

}  // namespace ulpgate::ptx

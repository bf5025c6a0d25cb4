#include "harness/ptx/exec/routines.h"

#include <algorithm>
#include <cstring>

#include "harness/ptx/exec/block.h"
#include "harness/ptx/lower/scopes.h"

namespace ulpgate::ptx {
namespace {

constexpr std::uint64_t frame_alignment = 32;

void grow_local(Warp& warp, std::uint64_t bytes) {
  for (std::vector<std::byte>* memory : {&warp.local, &warp.local_taint}) {
    std::vector<std::byte> larger(bytes * warp_size, unset);
    for (std::size_t lane = 0; lane < warp_size; ++lane) {
      std::copy_n(memory->data() + lane * warp.local_bytes, warp.local_bytes,
                  &larger[lane * bytes]);
    }
    *memory = std::move(larger);
  }
  warp.local_bytes = bytes;
}

/// Between a frame and its caller, whose frame is the lane's last if it has any.
void pass(Warp& warp, unsigned lane, const Frame& frame, bool results) {
  const std::vector<Frame>& callers = warp.frames[lane];
  for (const Call::Argument& argument : warp.block->program->calls[frame.call].arguments) {
    const std::uint64_t actual =
        argument.actual + (argument.is_in_frame ? callers.back().start : 0);
    const std::uint64_t formal = frame.start + argument.formal;
    for (std::vector<std::byte>* memory : {&warp.local, &warp.local_taint}) {
      std::byte* own = memory->data() + lane * warp.local_bytes;
      std::copy_n(own + (results ? formal : actual),
                  argument.is_result == results ? argument.bytes : 0,
                  own + (results ? actual : formal));
    }
  }
}

const Routine& routine_of(const Warp& warp, const Frame& frame) {
  const Program& program = *warp.block->program;
  return program.routines[program.calls[frame.call].routine];
}

/// Calls `visit` with the lane's part of each register that the routine uses, and of its shadow.
template <class Visit>
void for_each_saved(Warp& warp, unsigned lane, const Frame& frame, Visit visit) {
  std::size_t number = 0;
  for (const Routine::Saved& each : routine_of(warp, frame).saved) {
    const std::size_t bytes = each.wide ? 8 : 4;
    visit(number++, warp.lanes<std::byte>(each.place) + lane * bytes, bytes);
    visit(number++, warp.shadow_lanes<std::byte>(each.place) + lane * bytes, bytes);
  }
}

void set_output(Warp& warp, const Step& step, unsigned lane, std::uint64_t value) {
  warp.lanes<std::uint64_t>(step.operands[0])[lane] = value;
  warp.shadow_lanes<std::uint64_t>(step.operands[0])[lane] = value;
}

}  // namespace

void enter_routine(Warp& warp, const Step& step) {
  for_each_lane(warp.active, [&](unsigned lane) {
    std::vector<Frame>& frames = warp.frames[lane];
    const std::uint64_t used =
        frames.empty() ? warp.block->program->local_bytes : frames.back().end;
    Frame frame{
        static_cast<std::uint32_t>(step.immediate), rounded_up(used, frame_alignment), 0, {}};
    frame.end = frame.start + rounded_up(routine_of(warp, frame).frame_bytes + 1, frame_alignment);
    if (frame.end > max_local_bytes) {
      warp.fault(lane, Fault::Kind::illegal_address,
                 "the stack overflows, " + std::to_string(frames.size()) + " calls deep");
    }
    if (frame.end > warp.local_bytes) {
      grow_local(warp, 2 * frame.end);
    }
    for (std::vector<std::byte>* memory : {&warp.local, &warp.local_taint}) {
      std::fill_n(&(*memory)[lane * warp.local_bytes + frame.start], frame.end - frame.start,
                  unset);
    }
    pass(warp, lane, frame, false);
    frame.saved.resize(2 * routine_of(warp, frame).saved.size());
    for_each_saved(warp, lane, frame, [&](std::size_t number, std::byte* held, std::size_t bytes) {
      std::memcpy(&frame.saved[number], held, bytes);
    });
    set_output(warp, step, lane, frame.start);
    frames.push_back(std::move(frame));
  });
}

void leave_routine(Warp& warp, const Step& step) {
  for_each_lane(warp.active, [&](unsigned lane) {
    const Frame frame = std::move(warp.frames[lane].back());
    warp.frames[lane].pop_back();
    pass(warp, lane, frame, true);
    for_each_saved(warp, lane, frame, [&](std::size_t number, std::byte* held, std::size_t bytes) {
      std::memcpy(held, &frame.saved[number], bytes);
    });
    set_output(warp, step, lane, frame.call);
  });
}

}  // namespace ulpgate::ptx

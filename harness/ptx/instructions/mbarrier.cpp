// mbarrier: a barrier that is an object in shared memory, as cuda::barrier and cuda::pipeline use.
#include <bit>

#include "harness/ptx/instructions/access.h"
#include "harness/ptx/instructions/all.h"

namespace ulpgate::ptx {
namespace {

using U32 = std::uint32_t;
using U64 = std::uint64_t;

/// Its layout is the implementation's to choose. An arrival's token is the state before it.
struct State {
  U32 pending;
  U32 expected : 31;
  U32 phase : 1;
};

constexpr U32 max_arrivals = (1U << 20U) - 1;

State read_state(Warp& warp, const LaneAccess& access, unsigned lane) {
  State state{};
  U64 taint = 0;
  if (access.read(&state, &taint) || state.expected > max_arrivals) {
    warp.fault(lane, Fault::Kind::illegal_instruction, "an mbarrier is used before its init");
  }
  return state;
}

template <class T>
void set_result(Warp& warp, const Step& step, unsigned lane, T value) {
  warp.lanes<T>(step.operands[0])[lane] = value;
  warp.shadow_lanes<T>(step.operands[0])[lane] = value;
}

/// Its operands are the address and the count.
void initialise(Warp& warp, const Step& step) {
  for_each_lane(warp.active, [&](unsigned lane) {
    const U32 count = warp.lanes<U32>(step.operands[1])[lane];
    const State state{count, std::min(count, max_arrivals + 1), 0};
    LaneAccess(warp, step, lane, sizeof state).write(&state, nullptr);
  });
}

/// Its operands are the token, the address and the count.
template <bool Drops>
void arrive(Warp& warp, const Step& step) {
  for_each_lane(warp.active, [&](unsigned lane) {
    const LaneAccess access(warp, step, lane, sizeof(State));
    const U32 count = warp.lanes<U32>(step.operands[2])[lane];
    State state = read_state(warp, access, lane);
    if (count > state.pending) {
      warp.fault(lane, Fault::Kind::illegal_instruction,
                 "an mbarrier gets more arrivals than it expects");
    }
    set_result(warp, step, lane, std::bit_cast<U64>(state));
    state.expected -= Drops ? count : 0;
    state.pending -= count;
    if (state.pending == 0 && count != 0) {
      state = {state.expected, state.expected, state.phase ^ 1U};
    }
    access.write(&state, nullptr);
  });
}

/// Its operands are the result, the address and the parity of the phase that must be over.
void test(Warp& warp, const Step& step) {
  for_each_lane(warp.active, [&](unsigned lane) {
    const State state = read_state(warp, LaneAccess(warp, step, lane, sizeof(State)), lane);
    set_result(warp, step, lane, state.phase ^ (warp.lanes<U32>(step.operands[2])[lane] & 1U));
  });
  note_poll(warp, step);
}

Location take_object(Lowering& l, std::size_t operand) {
  const Location where = l.location(operand, l.take_space());
  take_ordering(l);
  l.make_strong();
  // A generic address may name only shared memory, and its low bits are the shared address.
  return {where.base, where.offset, Space::shared};
}

void memory_barrier(Lowering& l) {
  Lowering::require(l.take("b64"));
  const std::string_view action = l.take_any(
      {"init", "inval", "arrive", "arrive_drop", "test_wait", "try_wait", "pending_count"});
  if (action == "init" || action == "inval") {
    const Register count = action == "init" ? l.source(1) : l.constant(max_arrivals + 1);
    emit_access(l, initialise, {}, take_object(l, 0), {l.resized(count, false)});
  } else if (action.starts_with("arrive")) {
    l.take("noComplete");
    const Register token = l.temporary(true);
    emit_access(l, action == "arrive" ? arrive<false> : arrive<true>, {token}, take_object(l, 1),
                {l.operand_count() > 2 ? l.resized(l.source(2), false) : l.constant(1)});
    l.copy(l.target(), token);
  } else if (action == "pending_count") {
    l.assign(l.target(), [](U64 s) { return std::bit_cast<State>(s).pending; }, l.source(1, "b64"));
  } else {
    Lowering::require(!action.empty() && !l.target().wide);
    const auto phase_of = [](U64 token) -> U32 { return std::bit_cast<State>(token).phase; };
    const Register parity = l.take("parity") ? l.source(2) : l.apply(phase_of, l.source(2, "b64"));
    emit_access(l, test, {l.target()}, take_object(l, 1), {l.resized(parity, false)});
  }
}

}  // namespace

void arrive_for_copies(Lowering& l) {
  Lowering::require(l.take("arrive") && l.take("b64"));
  // Without .noinc the count of those pending rises first, and so stays as it is.
  emit_access(l, arrive<false>, {l.temporary(true)}, take_object(l, 0),
              {l.constant(l.take("noinc") ? 1 : 0)});
}

Opcodes mbarrier_opcodes() {
  return {{"mbarrier", memory_barrier}};
}

}  // namespace ulpgate::ptx

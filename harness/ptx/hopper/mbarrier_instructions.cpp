// The mbarrier instructions. Each step has its result, if any, then the address, then a number.
#include "harness/ptx/hopper/mbarrier.h"
#include "harness/ptx/hopper/opcodes.h"
#include "harness/ptx/instructions/access.h"

namespace ulpgate::ptx {
namespace {

template <class T>
void set_result(Warp& warp, const Step& step, unsigned lane, T value) {
  warp.lanes<T>(step.operands[0])[lane] = value;
  warp.shadow_lanes<T>(step.operands[0])[lane] = value;
}

std::uint32_t number_for(const Warp& warp, const Step& step, unsigned lane) {
  return operand_of<std::uint32_t>(warp, step, step.outputs + 1U, lane);
}

/// Calls `body` with the mbarrier and each lane. Neighbours that name the same one share its
/// checks.
template <class Body>
void for_each_use(Warp& warp, const Step& step, Body body) {
  std::optional<MbarrierUse> use;
  Address used = 0;
  for_each_lane(warp.active, [&](unsigned lane) {
    const Address address = address_of(warp, step, lane);
    if (!use || address != used) {
      use.emplace(warp, step, lane, address);
      used = address;
    }
    body(*use, lane);
  });
}

void initialise_mbarriers(Warp& warp, const Step& step) {
  for_each_lane(warp.active, [&](unsigned lane) {
    MbarrierUse::initialise(warp, step, lane, address_of(warp, step, lane),
                            number_for(warp, step, lane));
  });
}

void invalidate_mbarriers(Warp& warp, const Step& step) {
  for_each_use(warp, step, [](MbarrierUse& use, unsigned /*lane*/) { use.invalidate(); });
}

template <bool Drops, bool Expects>
void arrive_lanes(Warp& warp, const Step& step) {
  for_each_use(warp, step, [&](MbarrierUse& use, unsigned lane) {
    const std::uint32_t number = number_for(warp, step, lane);
    set_result(warp, step, lane, use.arrive(Expects ? 1 : number, Expects ? number : 0, Drops));
  });
}

void arrive_with_copies(Warp& warp, const Step& step) {
  const Block& block = *warp.block;
  std::vector<std::pair<PendingCopy, AsyncTouch>> tracked;
  for_each_use(warp, step, [&](MbarrierUse& use, unsigned lane) {
    AsyncTouch touch = use.touch_for_copy(/*writes=*/true);
    touch.thread = warp.cluster_thread(lane);
    for (const PendingCopy& copy : land_copies(warp, lane)) {
      touch.origin = copy.step->origin;
      tracked.emplace_back(copy, touch);
    }
    async_of(warp).tracked_copies[touch.queue] = touch.number;
    use.arrive(number_for(warp, step, lane), 0, /*drops=*/false);
  });
  for (const auto& [copy, touch] : tracked) {
    if (block.async_races != nullptr) {
      block.async_races->hand_over(
          touch, block.shared_start + static_cast<std::uint32_t>(copy.target), copy.size);
    }
  }
}

template <bool Completes>
void count_bytes(Warp& warp, const Step& step) {
  for_each_use(warp, step, [&](MbarrierUse& use, unsigned lane) {
    const std::uint32_t bytes = number_for(warp, step, lane);
    Completes ? use.complete_bytes(bytes) : use.expect_bytes(bytes);
  });
}

void test_lanes(Warp& warp, const Step& step) {
  std::optional<std::pair<Address, std::uint32_t>> asked;
  bool is_over = false;
  for_each_use(warp, step, [&](MbarrierUse& use, unsigned lane) {
    const std::pair question(address_of(warp, step, lane), number_for(warp, step, lane));
    if (question != asked) {
      is_over = use.test(question.second);
      asked = question;
    }
    set_result<std::uint32_t>(warp, step, lane, is_over ? 1 : 0);
  });
}

void emit_use(Lowering& l, Handler handler, const Registers& outputs, std::size_t operand,
              Register number) {
  const Location where = l.location(operand, l.take_space());
  take_ordering(l);
  l.program().has_async_state = true;
  // A generic address may name only shared memory, and its low bits are the shared address.
  Step& step = emit_access(l, handler, outputs, {where.base, where.offset, Space::shared},
                           {l.resized(number, false)});
  step.reaches_cluster = step.reaches_cluster || where.space == Space::generic;
}

void lower_arrival(Lowering& l, bool drops) {
  l.take("noComplete");
  const Handler plain = drops ? arrive_lanes<true, false> : arrive_lanes<false, false>;
  const Handler expecting = drops ? arrive_lanes<true, true> : arrive_lanes<false, true>;
  const Register token = l.temporary(true);
  emit_use(l, l.take("expect_tx") ? expecting : plain, {token}, 1,
           l.operand_count() > 2 ? l.source(2) : l.constant(1));
  l.copy(l.target(), token);
}

void memory_barrier(Lowering& l) {
  Lowering::require(l.take("b64"));
  const std::string_view action =
      l.take_any({"init", "inval", "arrive", "arrive_drop", "expect_tx", "complete_tx", "test_wait",
                  "try_wait", "pending_count"});
  if (action == "init") {
    emit_use(l, initialise_mbarriers, {}, 0, l.source(1));
  } else if (action == "inval") {
    emit_use(l, invalidate_mbarriers, {}, 0, l.constant(0));
  } else if (action.starts_with("arrive")) {
    lower_arrival(l, action == "arrive_drop");
  } else if (action.ends_with("_tx")) {
    emit_use(l, action == "complete_tx" ? count_bytes<true> : count_bytes<false>, {}, 0,
             l.source(1));
  } else if (action == "pending_count") {
    l.assign(
        l.target(), [](std::uint64_t token) { return MbarrierUse::pending_of(token); },
        l.source(1, "b64"));
  } else {
    Lowering::require(!action.empty() && !l.target().wide);
    const auto parity_of = [](std::uint64_t token) { return MbarrierUse::parity_of(token); };
    const Register parity = l.take("parity") ? l.source(2) : l.apply(parity_of, l.source(2, "b64"));
    emit_use(l, test_lanes, {l.target()}, 1, parity);
  }
}

}  // namespace

void arrive_for_copies(Lowering& l) {
  Lowering::require(l.take("arrive") && l.take("b64"));
  l.program().has_async_proxy = true;
  // Without .noinc the count of those pending rises first, and so stays as it is.
  emit_use(l, arrive_with_copies, {}, 0, l.constant(l.take("noinc") ? 1 : 0));
}

void finish_tracked_copies(Warp& warp) {
  for (const auto& [queue, number] : std::exchange(async_of(warp).tracked_copies, {})) {
    warp.block->ordering->learn_complete(warp.in_cluster, queue, number);
  }
}

Opcodes mbarrier_opcodes() {
  return {{"mbarrier", memory_barrier}};
}

}  // namespace ulpgate::ptx

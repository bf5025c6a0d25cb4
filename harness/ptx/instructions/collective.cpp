// Barriers, and the instructions through which a warp's lanes exchange values.
#include <algorithm>

#include "harness/ptx/exec/block.h"
#include "harness/ptx/hopper/opcodes.h"
#include "harness/ptx/instructions/all.h"
#include "harness/ptx/sanitize/taint.h"

namespace ulpgate::ptx {
namespace {

using U32 = std::uint32_t;

/// `inputs` end with the mask of the lanes that take part.
void emit_collective(Lowering& l, Handler handler, const Registers& outputs, Registers inputs,
                     std::int64_t variant = 0) {
  l.take("sync");
  Lowering::require(std::ranges::none_of(outputs, &Register::wide));
  for (Register& input : inputs) {
    input = l.resized(input, false);
  }
  Step& step = l.emit(handler, outputs, inputs);
  step.flow = Flow::collective;
  step.immediate = variant;
}

/// The place of the modifier that is taken, among `choices`.
std::int64_t take_variant(Lowering& l, std::initializer_list<std::string_view> choices) {
  const auto* found = std::ranges::find(choices, l.take_any(choices));
  Lowering::require(found != choices.end());
  return found - choices.begin();
}

enum class Shuffle : std::uint8_t { up, down, butterfly, index };

/// Its operands are the value, whether it came from the lane asked for, then a, b, c and the mask.
/// Returns the lanes that ask one that takes no part, and so get a value that the ISA leaves open.
ULPGATE_VECTORISED Mask find_shuffled(const Warp& warp, const Step& step, Lanes<U32>& results,
                                      Lanes<U32>& valid) {
  const auto mode = static_cast<Shuffle>(step.immediate);
  const U32* values = warp.lanes<U32>(step.operands[2]);
  const U32* offsets = warp.lanes<U32>(step.operands[3]);
  const U32* controls = warp.lanes<U32>(step.operands[4]);
  const U32* members = warp.lanes<U32>(step.operands[5]);
  constexpr int lane_count = warp_size;
  Lanes<U32> sources;
  for (int lane = 0; lane < lane_count; ++lane) {
    const auto offset = static_cast<int>(offsets[lane] & 31U);
    const auto segment = static_cast<int>(controls[lane] >> 8U & 31U);
    const int limit = (lane & segment) | (static_cast<int>(controls[lane] & 31U) & ~segment);
    int source = (lane & segment) | (offset & ~segment);
    source = mode == Shuffle::up ? lane - offset : source;
    source = mode == Shuffle::down ? lane + offset : source;
    source = mode == Shuffle::butterfly ? lane ^ offset : source;
    const bool within = mode == Shuffle::up ? source >= limit : source <= limit;
    sources[lane] = within ? source : lane;
    valid[lane] = within ? 1 : 0;
  }
  const U32 open_value = warp.is_shadow ? 0 : ~U32{0};
  Mask strays = 0;
  for (unsigned lane = 0; lane < warp_size; ++lane) {
    const U32 is_absent = ((warp.active & members[lane]) >> sources[lane] & 1U) - 1;
    results[lane] = (values[sources[lane]] & ~is_absent) | (open_value & is_absent);
    strays |= is_absent & lane_bits[lane];
  }
  return strays & warp.active;
}

void shuffle_lanes(Warp& warp, const Step& step) {
  Lanes<U32> results;
  Lanes<U32> valid;
  warp.has_run_butterfly |= static_cast<Shuffle>(step.immediate) == Shuffle::butterfly;
  if (const Mask strays = find_shuffled(warp, step, results, valid); strays != 0) {
    start_shadow(warp, step, static_cast<unsigned>(std::countr_zero(strays)),
                 "the register of a lane that takes no part in a shuffle");
  }
  warp.write(step.operands[0], results);
  warp.write(step.operands[1], valid);
}

void shuffle(Lowering& l) {
  Lowering::require(l.take("b32"));
  Registers outputs = l.targets();
  outputs.resize(2, l.temporary());
  emit_collective(l, shuffle_lanes, outputs, {l.source(1), l.source(2), l.source(3), l.source(4)},
                  take_variant(l, {"up", "down", "bfly", "idx"}));
}

/// Sets operand 0 of each active lane from the mask of the lanes that it works with.
template <class Result>
void for_each_group(Warp& warp, const Step& step, Result result) {
  Lanes<U32> results{};
  const U32* members = warp.lanes<U32>(step.operands[step.count - 1U]);
  for_each_lane(warp.active,
                [&](unsigned lane) { results[lane] = result(lane, members[lane] & warp.active); });
  warp.write(step.operands[0], results);
}

void vote_lanes(Warp& warp, const Step& step) {
  const Mask votes = warp.where(step.operands[1]);
  for_each_group(warp, step, [&](unsigned /*lane*/, Mask group) {
    const Mask yes = votes & group;
    const std::array<U32, 4> results = {yes, U32{yes == group}, U32{yes != 0},
                                        U32{yes == group || yes == 0}};
    return results.at(static_cast<std::size_t>(step.immediate));
  });
}

void vote(Lowering& l) {
  l.take_type();
  emit_collective(l, vote_lanes, {l.target()}, {l.source(1), l.source(2)},
                  take_variant(l, {"ballot", "all", "any", "uni"}));
}

template <class T>
void reduce_lanes(Warp& warp, const Step& step) {
  const T* values = warp.lanes<T>(step.operands[1]);
  for_each_group(warp, step, [&](unsigned lane, Mask group) {
    T total = values[lane];
    for_each_lane(group & ~lane_bits[lane], [&](unsigned other) {
      const T value = values[other];
      const auto sum = static_cast<T>(static_cast<U32>(total) + static_cast<U32>(value));
      const std::array<T, 6> results = {
          sum,           std::min(total, value), std::max(total, value),
          total & value, total | value,          total ^ value};
      total = results.at(static_cast<std::size_t>(step.immediate));
    });
    return static_cast<U32>(total);
  });
}

void reduce(Lowering& l) {
  const Type type = l.take_type();
  Lowering::require(!type.is_floating());
  emit_collective(l, type.is_signed() ? reduce_lanes<std::int32_t> : reduce_lanes<U32>,
                  {l.target()}, {l.source(1), l.source(2)},
                  take_variant(l, {"add", "min", "max", "and", "or", "xor"}));
}

void match_lanes(Warp& warp, const Step& step) {
  const U32* values = warp.lanes<U32>(step.operands[1]);
  for_each_group(warp, step, [&](unsigned lane, Mask group) {
    Mask same = 0;
    for_each_lane(group,
                  [&](unsigned other) { same |= values[other] == values[lane] ? 1U << other : 0; });
    return same;
  });
}

void group_lanes(Warp& warp, const Step& step) {
  for_each_group(warp, step, [](unsigned /*lane*/, Mask group) { return group; });
}

void match(Lowering& l) {
  const Type type = l.take_type();
  const Register value = l.source(1, type);
  const auto among = [&](Handler handler, Register word) {
    const Register lanes = l.temporary();
    emit_collective(l, handler, {lanes}, {word, l.source(2)});
    return lanes;
  };
  Register same = among(match_lanes, value);
  if (type.is_wide()) {
    const Register high =
        l.apply([](std::uint64_t x) { return static_cast<U32>(x >> 32U); }, value);
    same = l.apply([](U32 x, U32 y) { return x & y; }, same, among(match_lanes, high));
  }
  const Registers results = l.targets();
  if (take_variant(l, {"any", "all"}) == 1) {
    same = l.apply([](U32 x, U32 all) { return x == all ? x : 0; }, same, among(group_lanes, same));
    if (results.size() == 2) {
      l.assign(results[1], [](U32 x) { return x != 0 ? 1U : 0U; }, same);
    }
  }
  l.copy(results[0], same);
}

void elect(Lowering& l) {
  const Registers results = l.targets();
  Lowering::require(results.size() == 2);
  const auto lowest = [](Warp& warp, const Step& step) {
    for_each_group(warp, step, [](unsigned, Mask group) -> U32 { return std::countr_zero(group); });
  };
  const Register leader = l.temporary();
  emit_collective(l, lowest, {leader}, {l.source(1)});
  l.assign(results[1], [](U32 x, U32 y) { return x == y ? 1U : 0U; }, leader, l.special("%laneid"));
  l.copy(results[0], leader);
}

void active_mask(Lowering& l) {
  Lowering::require(l.take("b32") && !l.target().wide);
  const auto handler = [](Warp& warp, const Step& step) {
    for_each_lane(warp.active,
                  [&](unsigned lane) { warp.lanes<U32>(step.operands[0])[lane] = warp.active; });
  };
  l.emit(handler, {l.target()}, {});
}

/// Operand 1 of both steps is the barrier's number.
std::size_t voting_barrier(const Warp& warp, const Step& step) {
  return warp.lanes<U32>(step.operands[1])[warp.first_lane()] % Block::barrier_count;
}

void cast_votes(Warp& warp, const Step& step) {
  Votes& votes = warp.block->open_votes[voting_barrier(warp, step)];
  votes.cast += static_cast<U32>(std::popcount(warp.active));
  votes.in_favour += static_cast<U32>(std::popcount(warp.active & warp.where(step.operands[0])));
}

void count_votes(Warp& warp, const Step& step) {
  const Votes& votes = warp.block->closed_votes[voting_barrier(warp, step)];
  const std::array<U32, 3> results = {votes.in_favour, U32{votes.in_favour == votes.cast},
                                      U32{votes.in_favour != 0}};
  Lanes<U32> same;
  same.fill(results.at(static_cast<std::size_t>(step.immediate)));
  warp.write(step.operands[0], same);
}

void barrier(Lowering& l) {
  if (l.take("cluster")) {
    lower_cluster_barrier(l);
    return;
  }
  if (l.take("warp")) {
    emit_collective(l, nullptr, {}, {l.source(0)});
    l.last_step().flow = Flow::warp_sync;
    return;
  }
  l.take("cta");
  l.take("aligned");
  const std::string_view kind = l.take_any({"sync", "arrive", "red"});
  Lowering::require(!kind.empty());
  const bool votes = kind == "red";
  const std::size_t first = votes ? 1 : 0;
  const bool has_count = l.operand_count() > (votes ? 3 : 1);
  if (votes) {
    l.emit(cast_votes, {}, {l.source(l.operand_count() - 1), l.source(first)});
  }
  const Registers inputs = {l.source(first), has_count ? l.source(first + 1) : l.constant(0)};
  l.emit(nullptr, {}, inputs).flow = kind == "arrive" ? Flow::arrive : Flow::barrier;
  if (votes) {
    l.take_type();
    const std::int64_t variant = take_variant(l, {"popc", "and", "or"});
    l.emit(count_votes, {l.target()}, {inputs[0]}).immediate = variant;
  }
}

void trap(Lowering& l) {
  const auto handler = [](Warp& warp, const Step& /*step*/) {
    warp.fault(warp.first_lane(), Fault::Kind::illegal_instruction, "the kernel trapped");
  };
  l.emit(handler, {}, {});
}

}  // namespace

Opcodes collective_opcodes() {
  return {{"shfl", shuffle},
          {"vote", vote},
          {"redux", reduce},
          {"match", match},
          {"activemask", active_mask},
          {"bar", barrier},
          {"barrier", barrier},
          {"trap", trap},
          {"elect", elect}};
}

}  // namespace ulpgate::ptx

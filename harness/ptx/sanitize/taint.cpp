#include "harness/ptx/sanitize/taint.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "harness/ptx/exec/block.h"

namespace ulpgate::ptx {
namespace {

constexpr std::size_t nowhere = SIZE_MAX;

void change_places(Warp& warp) {
  std::swap(warp.registers, warp.shadow);
  warp.is_shadow = !warp.is_shadow;
}

template <class T>
Mask differing_lanes(const Warp& warp, std::uint32_t operand, T bits) {
  Mask lanes = 0;
  for (unsigned lane = 0; lane < warp_size; ++lane) {
    const T difference = warp.lanes<T>(operand)[lane] ^ warp.shadow_lanes<T>(operand)[lane];
    lanes |= (difference & bits) != 0 ? lane_bits[lane] : 0;
  }
  return lanes;
}

Mask undecided_lanes(const Warp& warp, const Step& step) {
  Mask lanes = 0;
  for (unsigned i = step.outputs; i < std::min<unsigned>(step.count, step.outputs + 2); ++i) {
    lanes |= step.decisive_bits == 64
                 ? differing_lanes(warp, step.operands[i], ~std::uint64_t{0})
                 : differing_lanes(warp, step.operands[i], ~0U >> (32U - step.decisive_bits));
  }
  return lanes;
}

/// Flips a predicate's bit, and one of the exponent in every format, so that no rounding hides it.
void make_differ(Warp& warp, const Step& step, Mask lanes) {
  const std::uint32_t result = step.operands[0];
  for_each_lane(lanes, [&](unsigned lane) {
    if (step.writes_wide) {
      warp.shadow_lanes<std::uint64_t>(result)[lane] =
          warp.lanes<std::uint64_t>(result)[lane] ^ 0x4000000000000001U;
    } else {
      warp.shadow_lanes<std::uint32_t>(result)[lane] =
          warp.lanes<std::uint32_t>(result)[lane] ^ 0x40004001U;
    }
  });
}

bool is_pure(const Step& step) {
  return !step.is_once && step.outputs > 0;
}

/// Runs steps that the warp's own lanes skip. A store taints the bytes that it would write.
void run_shadow_alone(Warp& warp, std::span<const Step> steps, Mask lanes) {
  const Mask active = warp.active;
  change_places(warp);
  std::byte* own = std::exchange(warp.shadow, nullptr);
  for (const Step& step : steps) {
    warp.active = warp.guarded(step, lanes);
    if (warp.active != 0) {
      step.handler(warp, step);
    }
  }
  warp.shadow = own;
  change_places(warp);
  warp.active = active;
}

/// The steps that may come next. The end of the kernel counts as one past its last step.
std::array<std::size_t, 2> successors(const std::vector<Step>& steps, std::size_t at) {
  const Step& step = steps[at];
  if (step.flow != Flow::branch && step.flow != Flow::exit) {
    return {at + 1, at + 1};
  }
  const std::size_t target =
      step.flow == Flow::exit ? steps.size() : static_cast<std::size_t>(step.immediate);
  return {target, step.guard == Step::unguarded ? target : at + 1};
}

/// One way from `from` to the end, backwards. Empty if there is none.
std::vector<std::size_t> way_out(const std::vector<Step>& steps, std::size_t from) {
  std::vector<std::size_t> before(steps.size() + 1, nowhere);
  std::vector<std::size_t> queue = {from};
  for (std::size_t i = 0; i < queue.size() && queue[i] != steps.size(); ++i) {
    for (const std::size_t next : successors(steps, queue[i])) {
      if (before[next] == nowhere && next != from) {
        before[next] = queue[i];
        queue.push_back(next);
      }
    }
  }
  std::vector<std::size_t> way;
  for (std::size_t at = steps.size(); before.back() != nowhere && at != nowhere; at = before[at]) {
    way.push_back(at);
  }
  return way;
}

/// The first step through which every way from a branch to the end passes: it lies on any one way,
/// and is the first there that no detour from an earlier step gets past.
std::size_t meeting_of(const std::vector<Step>& steps, std::size_t branch) {
  std::vector<std::size_t> way = way_out(steps, branch);
  std::ranges::reverse(way);
  // By step: its place on the way, 0 once a detour has been there, or nowhere.
  std::vector<std::size_t> places(steps.size() + 1, nowhere);
  for (std::size_t place = 0; place < way.size(); ++place) {
    places[way[place]] = place;
  }
  std::size_t furthest = 0;
  for (std::size_t place = 0; place + 1 < way.size(); ++place) {
    for (std::vector<std::size_t> open = {way[place]}; !open.empty();) {
      const std::size_t at = open.back();
      open.pop_back();
      for (const std::size_t next : successors(steps, at)) {
        if (places[next] == nowhere) {
          places[next] = 0;
          open.push_back(next);
        }
        furthest = std::max(furthest, places[next]);
      }
    }
    if (furthest == place + 1) {
      return way[furthest];
    }
  }
  return nowhere;
}

}  // namespace

void start_shadow(Warp& warp, const Step& step, unsigned lane, std::string_view what) {
  const Block& block = *warp.block;
  if (warp.shadow != nullptr || !block.options->finds_uninitialised) {
    return;
  }
  warp.shadow_store.assign(warp.registers, warp.registers + block.program->registers.size());
  warp.shadow = warp.shadow_store.data();
  note_taint(warp, step, lane, what);
}

void note_taint(const Warp& warp, const Step& step, unsigned lane, std::string_view what) {
  Block& block = *warp.block;
  if (block.first_taint.empty()) {
    block.first_taint =
        fmt::format("{}, which {} read at {}", what, block.name_thread(warp.thread(lane)),
                    block.program->origins[step.origin].place());
  }
}

std::string taint_finding(const Warp& warp, const Step& step, unsigned lane) {
  const Block& block = *warp.block;
  return fmt::format("{}: an output depends on uninitialised memory (the block's first was {}); {}",
                     readable_name(block.program->name), block.first_taint,
                     block.whereabouts(step, warp.thread(lane)));
}

void run_with_shadow(Warp& warp, const Step& step, Mask shadow_active) {
  const Mask active = warp.active;
  const Mask undecided = step.decisive_bits == 0 ? 0 : undecided_lanes(warp, step) & active;
  if (active != 0) {
    step.handler(warp, step);
  }
  if (step.is_transfer && (shadow_active & ~active) != 0) {
    run_shadow_alone(warp, {&step, 1}, shadow_active & ~active);
  }
  if (warp.shadow == nullptr || !is_pure(step) || shadow_active == 0) {
    return;
  }
  change_places(warp);
  warp.active = shadow_active;
  step.handler(warp, step);
  warp.active = active;
  change_places(warp);
  make_differ(warp, step, undecided & shadow_active);
}

Mask TaintedBranches::enter(Warp& warp, const Step& step, Mask lanes) {
  const std::vector<Step>& steps = warp.block->program->steps;
  const auto at = static_cast<std::size_t>(&step - steps.data());
  for_each_lane(astray_ & lanes, [&](unsigned lane) {
    astray_ &= ends_[lane] == at ? ~lane_bits[lane] : all_lanes;
  });
  const Mask disputed =
      step.guard == Step::unguarded ? 0 : differing_lanes(warp, step.guard, 1U) & lanes;
  skipped_by_shadow_ &= astray_;
  if ((disputed & ~astray_) != 0 && (step.flow == Flow::branch || step.flow == Flow::exit)) {
    part_ways(warp, at, disputed & ~astray_);
  }
  warp.unsure = astray_ | disputed;
  return (warp.active ^ disputed) & ~skipped_by_shadow_;
}

void TaintedBranches::part_ways(Warp& warp, std::size_t branch, Mask lanes) {
  const std::vector<Step>& steps = warp.block->program->steps;
  const auto [meeting, is_new] = meetings_.try_emplace(branch);
  meeting->second = is_new ? meeting_of(steps, branch) : meeting->second;
  const std::size_t end = meeting->second;
  for_each_lane(lanes, [&](unsigned lane) { ends_[lane] = end; });
  astray_ |= lanes;
  if (end <= branch || end != successors(steps, branch)[0]) {
    return;
  }
  const std::span<const Step> stretch = std::span(steps).subspan(branch + 1, end - branch - 1);
  if (std::ranges::all_of(stretch, [](const Step& step) {
        return step.flow == Flow::plain && (is_pure(step) || step.is_transfer);
      })) {
    run_shadow_alone(warp, stretch, lanes & warp.active);
    skipped_by_shadow_ |= lanes & ~warp.active;
  }
}

}  // namespace ulpgate::ptx

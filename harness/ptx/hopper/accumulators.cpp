#include "harness/ptx/hopper/accumulators.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>

#include "harness/ptx/hopper/state.h"

namespace ulpgate::ptx {
namespace {

constexpr std::size_t register_bytes = warp_size * sizeof(std::uint32_t);
constexpr std::uint32_t untracked = UINT32_MAX;

/// A step that keeps tags has no registers. Its `operands` hold the numbers of the tags that the
/// next step reads and then of those that it writes, and its `immediate` is this.
struct TagCounts {
  std::uint32_t reads;
  std::uint32_t writes;
};

std::span<const std::uint32_t> tags_read(const Step& step) {
  return std::span(step.operands).first(std::bit_cast<TagCounts>(step.immediate).reads);
}

void set_tags(WarpProducts& products, const Step& step, const RegisterTag& tag) {
  const auto counts = std::bit_cast<TagCounts>(step.immediate);
  for (const std::uint32_t number : std::span(step.operands).subspan(counts.reads, counts.writes)) {
    products.tags[number] = tag;
  }
}

void tag_use(Warp& warp, const Step& step) {
  WarpProducts& products = async_of(warp).products;
  for (const std::uint32_t number : tags_read(step)) {
    const RegisterTag& tag = products.tags[number];
    if (tag.product > products.complete) {
      warp.fault(
          warp.first_lane(), Fault::Kind::race,
          fmt::format("an accumulator is read before its wait: no {} covers the wgmma at {}",
                      tag.product > products.committed ? "wgmma.commit_group and wgmma.wait_group"
                                                       : "wgmma.wait_group",
                      warp.block->program->origins[tag.origin].place()));
    }
  }
  set_tags(products, step, {0, step.origin, products.fences});
}

void tag_move(Warp& warp, const Step& step) {
  WarpProducts& products = async_of(warp).products;
  RegisterTag moved{0, step.origin, 0};
  for (bool is_first = true; const std::uint32_t number : tags_read(step)) {
    const RegisterTag& tag = products.tags[number];
    moved = std::exchange(is_first, false) || tag.product > moved.product ? tag : moved;
  }
  set_tags(products, step, moved);
}

void tag_accumulator(Warp& warp, const Step& step) {
  WarpProducts& products = async_of(warp).products;
  for (const std::uint32_t number : tags_read(step)) {
    const RegisterTag& tag = products.tags[number];
    if (tag.product == 0 && tag.fences == products.fences) {
      products.unfenced_write = tag.origin;
    }
  }
}

void tag_factor(Warp& warp, const Step& step) {
  tag_use(warp, step);
  tag_accumulator(warp, step);
}

void tag_result(Warp& warp, const Step& step) {
  WarpProducts& products = async_of(warp).products;
  set_tags(products, step, {products.started, step.origin, products.fences});
}

template <bool IsFactor>
void stage(Warp& warp, const Step& step) {
  auto& [values, shadows] = async_of(warp).products.staged;
  const auto first = static_cast<std::size_t>(step.immediate) + (IsFactor ? 0 : factor_registers);
  // The last operand is the mask of the lanes.
  const std::size_t count = step.count - 1U;
  values.resize(std::max(values.size(), (first + count) * warp_size));
  shadows.resize(values.size());
  for (std::size_t i = 0; i < count; ++i) {
    const std::size_t start = (first + i) * warp_size;
    std::memcpy(&values[start], warp.registers + step.operands[i], register_bytes);
    if (warp.shadow != nullptr) {
      std::memcpy(&shadows[start], warp.shadow + step.operands[i], register_bytes);
    }
  }
}

std::span<const std::uint32_t> operands_of(const Step& step) {
  return std::span(step.operands).first(step.count);
}

/// Compilers also take pairs of fp16 sums apart, and join them again, with integer instructions.
bool is_move(const Program& program, const Step& step) {
  constexpr auto moves =
      std::to_array<std::string_view>({"mov.", "cvt.u32.u16", "cvt.u16.u32", "cvt.u64.u32",
                                       "cvt.u32.u64", "shl.b", "shr.u", "or.b", "prmt.b32"});
  const std::string& opcode = program.origins[step.origin].text;
  return std::ranges::any_of(moves,
                             [&](std::string_view move) { return opcode.starts_with(move); });
}

Handler tagger_for(const Program& program, const Step& step) {
  if (step.handler == stage_factor) {
    return tag_factor;
  }
  if (step.handler == stage_accumulators) {
    return tag_accumulator;
  }
  if (step.handler == unstage_accumulators) {
    return tag_result;
  }
  return is_move(program, step) ? tag_move : tag_use;
}

/// By register: the number of its tag. Those of wgmma have one, and all that moves link with them.
std::vector<std::uint32_t> number_tags(Draft& draft) {
  Program& program = draft.program;
  std::vector<std::vector<const Step*>> moves(draft.slots.size());
  std::vector<const Step*> open;
  for (const Step& step : program.steps) {
    const Handler tagger = tagger_for(program, step);
    if (tagger == tag_move) {
      for (const std::uint32_t number : operands_of(step)) {
        moves[number].push_back(&step);
      }
    } else if (tagger != tag_use) {
      open.push_back(&step);
    }
  }
  std::vector<std::uint32_t> tags(draft.slots.size(), untracked);
  while (!open.empty()) {
    const Step& step = *open.back();
    open.pop_back();
    for (const std::uint32_t number : operands_of(step)) {
      if (tags[number] == untracked && draft.slots[number].life != Draft::Life::fixed) {
        tags[number] = program.tracked_registers++;
        open.insert(open.end(), moves[number].begin(), moves[number].end());
      }
    }
  }
  return tags;
}

/// The step that goes before `step`, if that has any tagged register.
std::optional<Step> tagging_step(const Program& program, const Step& step,
                                 const std::vector<std::uint32_t>& tags) {
  Step tagging{.handler = tagger_for(program, step), .guard = step.guard, .origin = step.origin};
  tagging.guard_negated = step.guard_negated;
  tagging.is_once = true;
  std::uint32_t count = 0;
  const auto add = [&](std::span<const std::uint32_t> registers) {
    for (const std::uint32_t number : registers) {
      if (tags[number] != untracked) {
        tagging.operands.at(count++) = tags[number];
      }
    }
    return count;
  };
  const std::uint32_t reads = add(operands_of(step).subspan(step.outputs));
  const std::uint32_t writes = add(operands_of(step).first(step.outputs)) - reads;
  tagging.immediate = std::bit_cast<std::int64_t>(TagCounts{reads, writes});
  return count == 0 ? std::nullopt : std::optional(tagging);
}

}  // namespace

void stage_factor(Warp& warp, const Step& step) {
  stage<true>(warp, step);
}

void stage_accumulators(Warp& warp, const Step& step) {
  stage<false>(warp, step);
}

void unstage_accumulators(Warp& warp, const Step& step) {
  const auto& [values, shadows] = async_of(warp).products.staged;
  for (std::size_t i = 0; i < step.outputs; ++i) {
    const std::size_t start =
        (factor_registers + static_cast<std::size_t>(step.immediate) + i) * warp_size;
    std::memcpy(warp.registers + step.operands[i], &values[start], register_bytes);
    if (warp.shadow != nullptr) {
      std::memcpy(warp.shadow + step.operands[i], &shadows[start], register_bytes);
    }
  }
}

void watch_accumulators(Draft& draft) {
  Program& program = draft.program;
  if (std::ranges::find(program.steps, &unstage_accumulators, &Step::handler) ==
      program.steps.end()) {
    return;
  }
  const std::vector<std::uint32_t> tags = number_tags(draft);
  std::vector<Step> steps;
  std::vector<std::int64_t> moved_to;
  for (const Step& step : program.steps) {
    moved_to.push_back(std::ssize(steps));
    if (const std::optional<Step> tagging = tagging_step(program, step, tags)) {
      steps.push_back(*tagging);
    }
    steps.push_back(step);
  }
  moved_to.push_back(std::ssize(steps));
  for (Step& step : steps) {
    if (step.flow == Flow::branch) {
      step.immediate = moved_to[static_cast<std::size_t>(step.immediate)];
    }
  }
  program.steps = std::move(steps);
}

}  // namespace ulpgate::ptx

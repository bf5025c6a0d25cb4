#include "harness/ptx/lower/draft.h"

#include <algorithm>
#include <cstring>

namespace ulpgate::ptx {
namespace {

constexpr std::uint32_t nowhere = UINT32_MAX;

struct Lifetime {
  std::uint32_t first = nowhere;
  std::uint32_t last = 0;
  bool local = false;
};

/// Calls `visit` with each register that the step names and whether it writes it, inputs first.
template <class Visit>
void for_each_register(Step& step, Visit visit) {
  if (step.guard != Step::unguarded) {
    visit(step.guard, false);
  }
  for (std::size_t i = step.count; i-- > 0;) {
    visit(step.operands.at(i), i < step.outputs);
  }
}

std::vector<Lifetime> lifetimes(Draft& draft) {
  std::vector<Step>& steps = draft.program.steps;
  const std::vector<std::uint32_t> blocks = basic_blocks(steps);
  std::vector<Lifetime> lives(draft.slots.size());
  for (std::uint32_t at = 0; at < steps.size(); ++at) {
    for_each_register(steps[at], [&](std::uint32_t number, bool written) {
      Lifetime& life = lives[number];
      if (life.first == nowhere) {
        // After a guarded write, some lanes may still hold a value from a loop's last turn.
        life.first = at;
        life.local = written && (steps[at].guard == Step::unguarded ||
                                 draft.slots[number].life == Draft::Life::temporary);
      }
      life.last = at;
      life.local = life.local && blocks[at] == blocks[life.first];
    });
  }
  return lives;
}

void write_constant(std::byte* place, const Lanes<std::uint64_t>& values, bool wide) {
  const std::size_t width = wide ? 8 : 4;
  for (unsigned lane = 0; lane < warp_size; ++lane) {
    std::memcpy(place + lane * width, &values.at(lane), width);
  }
}

/// A call saves only the registers that outlive a basic block.
void place_saved_registers(Program& program, const std::vector<std::uint32_t>& places) {
  for (Routine& routine : program.routines) {
    std::erase_if(routine.saved, [&](const Routine::Saved& each) {
      return places[each.place] == nowhere || places[each.place] < program.lasting_start;
    });
    for (Routine::Saved& each : routine.saved) {
      each.place = places[each.place];
    }
  }
}

}  // namespace

Draft::Draft() : slots(special_count, {false, Life::fixed}) {}

Register Draft::add(bool wide, Life life) {
  slots.push_back({wide, life});
  return {static_cast<std::uint32_t>(slots.size() - 1), wide};
}

Register Draft::constant(const Lanes<std::uint64_t>& lane_values, bool wide) {
  const Register result = add(wide, Life::fixed);
  values[result.number] = lane_values;
  return result;
}

Register Draft::constant(std::uint64_t bits, bool wide) {
  const auto [entry, is_new] = known_constants.try_emplace({bits, wide});
  if (is_new) {
    Lanes<std::uint64_t> same{};
    same.fill(bits);
    entry->second = constant(same, wide);
  }
  return entry->second;
}

std::vector<std::uint32_t> basic_blocks(const std::vector<Step>& steps) {
  std::vector<std::uint32_t> blocks(steps.size() + 1);
  for (std::size_t at = 0; at < steps.size(); ++at) {
    if (steps[at].flow == Flow::branch) {
      blocks[at + 1] = 1;
      blocks[static_cast<std::size_t>(steps[at].immediate)] = 1;
    }
  }
  for (std::size_t at = 1; at < blocks.size(); ++at) {
    blocks[at] += blocks[at - 1];
  }
  return blocks;
}

void mark_blind_atomics(Draft& draft) {
  std::vector<Step>& steps = draft.program.steps;
  std::vector<unsigned> reads(draft.slots.size());
  for (Step& step : steps) {
    for_each_register(
        step, [&](std::uint32_t number, bool written) { reads[number] += written ? 0 : 1; });
  }
  // The result goes to a temporary, which the next step of an atom copies.
  for (std::size_t at = 0; at + 1 < steps.size(); ++at) {
    Step& step = steps[at];
    const Step& next = steps[at + 1];
    const std::string& opcode = draft.program.origins[step.origin].text;
    if (step.is_transfer && (opcode.starts_with("atom") || opcode.starts_with("red"))) {
      step.is_blind = reads[step.operands[0]] == 0 ||
                      (!next.is_transfer && next.operands[1] == step.operands[0] &&
                       reads[next.operands[0]] == 0);
    }
  }
}

Program assign_places(Draft draft) {
  const std::vector<Lifetime> lives = lifetimes(draft);
  std::vector<std::byte>& file = draft.program.registers;
  std::vector<std::uint32_t> places(draft.slots.size(), nowhere);
  // By width: lanes that have diverged must never find their words under another lane's.
  std::map<bool, std::vector<std::uint32_t>> vacant;
  const auto place = [&](std::uint32_t number) {
    const bool wide = draft.slots[number].wide;
    std::vector<std::uint32_t>& pool = vacant[wide];
    if (places[number] == nowhere && lives[number].local && !pool.empty()) {
      places[number] = pool.back();
      pool.pop_back();
    } else if (places[number] == nowhere) {
      places[number] = static_cast<std::uint32_t>(file.size());
      file.resize(file.size() + std::size_t{warp_size} * (wide ? 8 : 4), unset);
    }
    return places[number];
  };

  for (std::uint32_t number = 0; number < special_count; ++number) {
    place(number);
  }
  for (const auto& [number, values] : draft.values) {
    const std::uint32_t offset = place(number);
    write_constant(&file[offset], values, draft.slots[number].wide);
  }
  for (std::uint32_t at = 0; at < draft.program.steps.size(); ++at) {
    std::vector<std::uint32_t> ending;
    for_each_register(draft.program.steps[at], [&](std::uint32_t number, bool /*written*/) {
      if (lives[number].local) {
        place(number);
        if (lives[number].last == at && std::ranges::count(ending, number) == 0) {
          ending.push_back(number);
        }
      }
    });
    for (const std::uint32_t number : ending) {
      vacant[draft.slots[number].wide].push_back(places[number]);
    }
  }
  draft.program.lasting_start = file.size();
  for (Step& step : draft.program.steps) {
    for_each_register(step, [&](std::uint32_t& operand, bool) { operand = place(operand); });
  }
  place_saved_registers(draft.program, places);
  return std::move(draft.program);
}

}  // namespace ulpgate::ptx

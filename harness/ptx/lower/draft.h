// A program while it is being decoded, and the passes that finish it.
#pragma once

#include <map>
#include <vector>

#include "harness/ptx/lower/program.h"

namespace ulpgate::ptx {

struct Register {
  std::uint32_t number = 0;
  bool wide = false;
};

struct Draft {
  enum class Life : std::uint8_t {
    declared,
    temporary,  ///< lives within the steps of one instruction
    fixed,      ///< is set before the program starts
  };
  struct Slot {
    bool wide;
    Life life;
  };

  Draft();
  Register add(bool wide, Life life);
  Register constant(std::uint64_t bits, bool wide);
  Register constant(const Lanes<std::uint64_t>& values, bool wide);

  Program program;
  std::vector<Slot> slots;                               ///< by register number
  std::map<std::uint32_t, Lanes<std::uint64_t>> values;  ///< of the constants
  std::map<std::pair<std::uint64_t, bool>, Register> known_constants;
};

/// For each step, the number of the straight run of steps that holds it.
std::vector<std::uint32_t> basic_blocks(const std::vector<Step>& steps);

/// Rounds the approximate functions of constants correctly. If `contracts`, it also fuses products
/// with the sums that read them.
void rewrite_as_ptxas(Draft& draft, bool contracts);

void mark_blind_atomics(Draft& draft);

/// Gives each register its place. Those that live within one basic block share places, which
/// keeps an unrolled kernel's thousands of registers in the cache.
Program assign_places(Draft draft);

}  // namespace ulpgate::ptx

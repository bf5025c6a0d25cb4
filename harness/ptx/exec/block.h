// What the warps of a block share.
#pragma once

#include <optional>
#include <string>

#include "harness/ptx/counts.h"
#include "harness/ptx/launch.h"
#include "harness/ptx/memory/write_buffer.h"
#include "harness/ptx/sanitize/races.h"

namespace ulpgate::ptx {

class AccessLog;

struct Barrier {
  unsigned warps = 0;    ///< that have arrived
  unsigned threads = 0;  ///< that it waits for, or 0 for all that have not ended
  RaceFinder::Clock clock{};
};

/// For bar.red: how many threads have voted, and how many of them for true.
struct Votes {
  std::uint32_t cast = 0;
  std::uint32_t in_favour = 0;
};

struct Block {
  static constexpr unsigned barrier_count = 16;

  const Program* program = nullptr;
  const Options* options = nullptr;
  Extent position{};
  Extent size{};

  /// Only a kernel that communicates may change it, since it alone runs on one thread.
  GlobalMemory* global = nullptr;
  WriteBuffer* writes = nullptr;
  AccessLog* log = nullptr;  ///< unless races between blocks are not looked for
  Region parameters;
  Region shared;

  std::array<Barrier, barrier_count> barriers;
  std::array<Votes, barrier_count> open_votes;
  std::array<Votes, barrier_count> closed_votes;
  std::optional<RaceFinder> races;
  RaceFinder::Clock lock_clock{};  ///< for locks in global memory, which all count as one

  Counts counts;
  std::uint64_t global_polls = 0;  ///< strong accesses to global memory that changed nothing
  bool polls_host = false;  ///< whether one in this turn was to memory that the host can write
  std::uint64_t clock_reads = 0;
  std::string printed;
  std::string first_taint;  ///< where a tainted value first entered a register

  /// "thread (x, y, z)"
  [[nodiscard]] std::string name_thread(unsigned thread) const;
  /// The instruction, its line, the block and the thread.
  [[nodiscard]] std::string whereabouts(const Step& step, unsigned thread) const;
};

/// `number` counts with x fastest.
Extent coordinates(std::uint64_t number, const Extent& extent);

}  // namespace ulpgate::ptx

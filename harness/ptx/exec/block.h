// What the warps of a block share.
#pragma once

#include <string>
#include <vector>

#include "harness/ptx/counts.h"
#include "harness/ptx/launch.h"
#include "harness/ptx/memory/write_buffer.h"
#include "harness/ptx/sanitize/async_races.h"

namespace ulpgate::ptx {

class AccessLog;
class ClusterRaceFinder;
struct AsyncBlock;
struct Cluster;

struct Barrier {
  unsigned warps = 0;    ///< that have arrived
  unsigned threads = 0;  ///< that it waits for, or 0 for all that have not ended
  Ordering::Clock clock{};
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
  std::vector<Warp*> warps;

  Cluster* cluster = nullptr;
  unsigned rank = 0;
  bool has_ended = false;
  std::vector<Touch> visits;    ///< the latest of each warp of the other blocks
  AsyncBlock* async = nullptr;  ///< if the kernel uses any of hopper/

  /// Only a kernel that communicates may change it, since it alone runs on one thread.
  GlobalMemory* global = nullptr;
  WriteBuffer* writes = nullptr;
  AccessLog* log = nullptr;  ///< unless races between blocks are not looked for
  FootprintRecorder* recorder = nullptr;
  Region parameters;
  Region shared;

  std::array<Barrier, barrier_count> barriers;
  std::array<Votes, barrier_count> open_votes;
  std::array<Votes, barrier_count> closed_votes;
  // The cluster's. The race finders are null unless they are needed.
  Ordering* ordering = nullptr;
  RaceFinder* races = nullptr;
  AsyncRaceFinder* async_races = nullptr;
  ClusterRaceFinder* cluster_races = nullptr;
  std::uint64_t shared_start = 0;  ///< as those of shared memory count
  Ordering::Clock lock_clock{};    ///< for locks in global memory, which all count as one

  Counts counts;
  std::uint64_t global_polls = 0;  ///< strong accesses to global memory that changed nothing
  bool polls_host = false;  ///< whether one in this turn was to memory that the host can write
  std::uint64_t clock_reads = 0;
  std::string printed;
  std::string first_taint;  ///< where a tainted value first entered a register

  /// "block (x, y, z)"
  [[nodiscard]] std::string name() const;
  /// "thread (x, y, z)"
  [[nodiscard]] std::string name_thread(unsigned thread) const;
  /// The instruction, its line, the block and the thread.
  [[nodiscard]] std::string whereabouts(const Step& step, unsigned thread) const;
  // For a thread that is numbered through the cluster.
  [[nodiscard]] std::string locate(unsigned thread, std::uint32_t origin) const;
  /// "thread (x, y, z) at file:line", with its block if that is another.
  [[nodiscard]] std::string name_earlier(unsigned thread, std::uint32_t origin) const;
};

/// `number` counts with x fastest.
Extent coordinates(std::uint64_t number, const Extent& extent);
std::uint64_t number_of(const Extent& position, const Extent& extent);

}  // namespace ulpgate::ptx

// Finds races between blocks, on global memory: two blocks touch the same bytes, one of them
// changes them, and nothing orders the two. Blocks that store the same value do not race.
//
// A block is taken as one thread. Each of its integer atomics and volatile accesses publishes what
// it has done, and learns what other blocks have published. Which flag guards what is not followed.
#pragma once

#include <optional>
#include <set>
#include <span>
#include <unordered_map>

#include "harness/ptx/fault.h"
#include "harness/ptx/launch.h"

namespace ulpgate::ptx {

/// Of one line of memory. Each mask has a bit for each byte.
struct LineUse {
  std::uint64_t read = 0;       ///< before the same block wrote it
  std::uint64_t written = 0;    ///< by plain stores
  std::uint64_t changed = 0;    ///< by one of those
  std::uint64_t rewritten = 0;  ///< with more than one value
  std::uint64_t summed = 0;     ///< by floating-point atomics
  std::uint32_t read_origin = 0;
  std::uint32_t write_origin = 0;
  std::array<std::byte, line_bytes> bytes{};  ///< that were written last
};

class GlobalRaceFinder;

/// What a block has done since it last synchronised.
class AccessLog {
 public:
  void start(GlobalRaceFinder& finder, std::uint64_t block);

  /// Most regions are never written, so reads are logged only where the launch is known to write.
  bool logs_reads_of(const Region& region);
  void read(Address address, unsigned bytes, std::uint32_t origin);
  void write(const Region& region, Address address, const void* value, unsigned bytes, bool is_new,
             std::uint32_t origin);
  void sum(const Region& region, Address address, unsigned bytes, std::uint32_t origin);
  /// Only for kernels that communicate, whose blocks all run on one thread.
  void synchronise();

 private:
  friend class GlobalRaceFinder;

  LineUse& use_of(Address address);

  GlobalRaceFinder* finder_ = nullptr;
  std::uint64_t block_ = 0;
  std::uint64_t synchronised_at_ = 0;
  std::unordered_map<Address, LineUse> lines_;
  std::pair<const Address, LineUse>* latest_ = nullptr;
  std::set<Address> written_regions_;
  std::set<Address> unlogged_regions_;  ///< that it has read
};

class GlobalRaceFinder {
 public:
  GlobalRaceFinder(const Program& program, const Launch& launch, const GlobalMemory& memory)
      : program_(program), launch_(launch), memory_(memory) {}

  /// Notes where the blocks wrote. Returns whether any of them read there without logging it.
  bool learn_written_regions(std::span<const AccessLog> logs);
  /// Takes the log of a block that has ended. Throws a Fault if any race has been found.
  void finish(AccessLog& log);

 private:
  friend class AccessLog;

  struct Line {
    LineUse unpublished;  ///< by all the blocks that ended without synchronising again
    LineUse published;    ///< by the last block that did
    std::uint64_t published_at = 0;
  };

  void take(AccessLog& log, bool publishes);
  void look_for_race(const AccessLog& log, Address line, const LineUse& own, const LineUse& other);

  const Program& program_;
  const Launch& launch_;
  const GlobalMemory& memory_;
  std::unordered_map<Address, Line> lines_;
  std::set<Address> written_regions_;
  std::uint64_t now_ = 0;
  std::string finding_;
};

}  // namespace ulpgate::ptx

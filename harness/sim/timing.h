// What events measure. timing.cpp defines these functions, and for tests mock_timing.cpp does.
#pragma once

#include <cstdint>

namespace ulpgate::sim {

/// All that the device has done so far.
struct Progress {
  std::uint64_t operations = 0;  ///< launches, copies, fills and recordings of events
  std::uint64_t instructions = 0;
  std::uint64_t bytes = 0;  ///< copied or filled
  std::uint64_t fills = 0;
};

float milliseconds_between(const Progress& start, const Progress& end);

/// The size of L2 cache to report. A benchmark fills that much memory between its launches.
int cache_bytes(int typical);

}  // namespace ulpgate::sim

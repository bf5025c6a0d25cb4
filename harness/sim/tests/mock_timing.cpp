// For tests: the times of the runtime that passes for a GPU's come from a script.
//
// ULPGATE_MOCK_TIMES lists milliseconds, which are given out in turn, round and round. A span with
// no launch in it, or with no fill of a buffer just before it, is an error.
#include <utility>

#include "harness/base/process.h"
#include "harness/base/text.h"
#include "harness/sim/state/failure.h"
#include "harness/sim/timing.h"

namespace ulpgate::sim {

float milliseconds_between(const Progress& start, const Progress& end) {
  static const std::vector<std::string> script =
      split(environment("ULPGATE_MOCK_TIMES").value_or("20"), ',');
  static std::size_t spans = 0;
  static std::uint64_t fills = 0;
  const bool is_cold = std::exchange(fills, end.fills) < start.fills;
  require(is_cold && end.instructions > start.instructions);
  return std::stof(script[spans++ % script.size()]);
}

int cache_bytes(int /*typical*/) {
  return 0;
}

}  // namespace ulpgate::sim

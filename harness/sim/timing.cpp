#include "harness/sim/timing.h"

namespace ulpgate::sim {
namespace {

/// No model of a GPU. It only has to grow with the work, be the same on every run, and be of a
/// size that ends a benchmark's "repeat for a second" soon.
double milliseconds_of(const Progress& progress) {
  return 1e-2 * static_cast<double>(progress.operations) +
         1e-6 * static_cast<double>(progress.instructions) +
         1e-7 * static_cast<double>(progress.bytes);
}

}  // namespace

float milliseconds_between(const Progress& start, const Progress& end) {
  return static_cast<float>(milliseconds_of(end) - milliseconds_of(start));
}

int cache_bytes(int typical) {
  return typical;
}

}  // namespace ulpgate::sim

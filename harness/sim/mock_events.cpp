// For tests: events for the runtime that passes for a GPU's. Their times come from a script.
//
// ULPGATE_MOCK_TIMES lists milliseconds, which are given out in turn, round and round. A span with
// no launch in it, or with no fill of a buffer just before it, is an error.

#include <cuda_runtime_api.h>

#include "harness/base/process.h"
#include "harness/base/text.h"
#include "harness/sim/device.h"

namespace {

using ulpgate::sim::call;
using ulpgate::sim::Device;

struct Event {
  std::uint64_t instructions = 0;
  std::uint64_t fills = 0;
};

Event& event_of(cudaEvent_t handle) {
  return *reinterpret_cast<Event*>(handle);
}

}  // namespace

extern "C" {

cudaError_t cudaEventCreate(cudaEvent_t* event) {
  *event = reinterpret_cast<cudaEvent_t>(new Event);
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete &event_of(event);
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t /*stream*/) {
  return call([&](Device& gpu) {
    event_of(event) = {gpu.counts.instructions, gpu.fills};
    return cudaSuccess;
  });
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  static const std::vector<std::string> script =
      ulpgate::split(ulpgate::environment("ULPGATE_MOCK_TIMES").value_or("20"), ',');
  static std::size_t spans = 0;
  static std::uint64_t fills = 0;
  const bool is_cold = std::exchange(fills, event_of(end).fills) < event_of(start).fills;
  *milliseconds = std::stof(script[spans++ % script.size()]);
  return is_cold && event_of(end).instructions > event_of(start).instructions
             ? cudaSuccess
             : cudaErrorInvalidValue;
}

}  // extern "C"

#include "harness/device/worker/stopwatch.h"

#include <algorithm>

#include "harness/device/timing.h"

namespace ulpgate {

std::vector<double> time_launches(const Runtime& runtime, const std::function<void()>& launch,
                                  const std::function<void()>& finish) {
  // An idle GPU needs some tens of milliseconds of work to raise its clocks.
  constexpr double warm_up_seconds = 0.05;
  constexpr std::size_t min_launches = 20;
  constexpr std::size_t max_launches = 1000;
  constexpr double max_seconds = 3;
  constexpr double wanted_half_width = 0.005;

  // Filling it also keeps the GPU busy while the host queues the launch.
  const std::size_t bytes = std::max<std::size_t>(4 * runtime.cache_bytes(), 4096);
  std::byte* sweeper = runtime.allocate(bytes);
  cudaEvent_t start = runtime.make_event();
  cudaEvent_t stop = runtime.make_event();
  const auto time_one = [&] {
    runtime.fill_in_stream(sweeper, bytes);
    runtime.record(start);
    launch();
    runtime.record(stop);
    finish();
    return runtime.seconds_between(start, stop);
  };

  double spent = 0;
  for (std::size_t count = 0; count < 3 || (spent < warm_up_seconds && count < max_launches);
       ++count) {
    spent += time_one();
  }
  std::vector<double> seconds;
  while (seconds.size() < min_launches || (1.96 * timing_of(seconds).error > wanted_half_width &&
                                           seconds.size() < max_launches && spent < max_seconds)) {
    spent += seconds.emplace_back(time_one());
  }
  runtime.release(start);
  runtime.release(stop);
  runtime.release(sweeper);
  return seconds;
}

}  // namespace ulpgate

#include "harness/base/parallel.h"

#include <oneapi/tbb/info.h>
#include <oneapi/tbb/parallel_for.h>

#include <algorithm>
#include <atomic>

#include "harness/base/crew.h"

namespace ulpgate {

void parallel_for(std::size_t count, const std::function<void(std::size_t)>& body) {
  if (count == 1) {
    body(0);
    return;
  }
  // Isolated, so that a thread that waits here does not start another large outer task meanwhile.
  tbb::this_task_arena::isolate([&] { tbb::parallel_for(std::size_t{0}, count, body); });
}

void threaded_for(std::size_t count, std::size_t threads,
                  const std::function<void(std::size_t)>& body) {
  std::atomic<std::size_t> next = 0;
  Crew().run(std::max<std::size_t>(std::min(threads, count), 1), [&](std::size_t) {
    try {
      for (std::size_t i = next++; i < count; i = next++) {
        body(i);
      }
    } catch (...) {
      next = count;
      throw;
    }
  });
}

std::size_t core_count() {
  return static_cast<std::size_t>(tbb::info::default_concurrency());
}

}  // namespace ulpgate

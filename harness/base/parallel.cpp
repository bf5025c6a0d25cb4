#include "harness/base/parallel.h"

#include <oneapi/tbb/info.h>
#include <oneapi/tbb/parallel_for.h>

#include <algorithm>
#include <atomic>
#include <future>
#include <vector>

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
  const auto work = [&] {
    try {
      for (std::size_t i = next++; i < count; i = next++) {
        body(i);
      }
    } catch (...) {
      next = count;
      throw;
    }
  };
  std::vector<std::future<void>> others;
  while (others.size() + 1 < std::min(threads, count)) {
    others.push_back(std::async(std::launch::async, work));
  }
  work();
  std::ranges::for_each(others, &std::future<void>::get);
}

std::size_t core_count() {
  return static_cast<std::size_t>(tbb::info::default_concurrency());
}

}  // namespace ulpgate

#pragma once

#include <cstddef>
#include <functional>

namespace ulpgate {

/// Calls `body` for each number below `count`, on all cores, and rethrows what it throws.
/// Calls may nest. Results must not depend on the order.
void parallel_for(std::size_t count, const std::function<void(std::size_t)>& body);

/// The same in rising order, on the calling thread and up to `threads` - 1 new ones. It is for
/// bodies that wait for another process, and so would leave oneTBB's threads idle.
void threaded_for(std::size_t count, std::size_t threads,
                  const std::function<void(std::size_t)>& body);

/// The cores that this process may use.
std::size_t core_count();

}  // namespace ulpgate

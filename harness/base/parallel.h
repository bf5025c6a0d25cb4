#pragma once

#include <cstddef>
#include <functional>

namespace ulpgate {

/// Calls `body` for each number below `count`, on all cores, and rethrows what it throws.
/// Calls may nest. Results must not depend on the order.
void parallel_for(std::size_t count, const std::function<void(std::size_t)>& body);

/// The same on `threads` threads of its own, in rising order, for bodies that wait as well as work.
void threaded_for(std::size_t count, std::size_t threads,
                  const std::function<void(std::size_t)>& body);

/// The cores that this process may use.
std::size_t core_count();

}  // namespace ulpgate

// The words for a race on shared memory. Each faults the lane that made the later access, and takes
// an offset as the race finders do.
#pragma once

#include "harness/ptx/exec/warp.h"
#include "harness/ptx/sanitize/async_races.h"

namespace ulpgate::ptx {

[[noreturn]] void report_race(Warp& warp, unsigned lane, const Touch& earlier, std::uint64_t offset,
                              bool writes);
/// The lane's own access comes too early for an asynchronous operation.
[[noreturn]] void report_race(Warp& warp, unsigned lane, const AsyncTouch& earlier,
                              std::uint64_t offset, bool writes);
/// The operation that the lane starts comes too early.
[[noreturn]] void report_race(Warp& warp, unsigned lane, const AsyncRace& race,
                              const AsyncTouch& touch);

}  // namespace ulpgate::ptx

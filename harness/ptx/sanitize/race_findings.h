// The words for a race within a cluster. Each faults the lane that made the later access. An offset
// is one in shared memory, as the race finders count.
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

// On global memory.
[[noreturn]] void report_race(Warp& warp, unsigned lane, const Touch& earlier, const Region& region,
                              Address address, bool writes);
[[noreturn]] void report_early_use(Warp& warp, unsigned lane, const Touch& bulk_store,
                                   const Region& region, Address address, bool writes);

}  // namespace ulpgate::ptx

// What the simulator offers beyond the CUDA runtime's interface.
#pragma once

#include <cstddef>

#include "harness/ptx/counts.h"

namespace ulpgate::sim {

// It reads these variables once, at its first call.
inline constexpr const char* arch_variable = "ULPGATE_SIM_ARCH";
inline constexpr const char* warp_order_variable = "ULPGATE_SIM_WARP_ORDER";
inline constexpr const char* approx_seed_variable = "ULPGATE_SIM_APPROX_SEED";

}  // namespace ulpgate::sim

extern "C" {

/// What went wrong in the last launch that failed, in words. Empty if none has.
const char* ulpgate_sim_finding();

/// From now on kernels may touch only this part of its allocation. Copies and fills still reach
/// the rest, so guard zones fault here where a GPU would only let them be overwritten.
bool ulpgate_sim_confine(const void* start, std::size_t bytes);

/// The work of the launches since the last call.
void ulpgate_sim_take_counts(ulpgate::ptx::Counts* counts);

/// Runs each block's warps in the other order from now on.
void ulpgate_sim_turn_warp_order();
}

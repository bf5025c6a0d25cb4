// What the simulator offers beyond the CUDA runtime's interface.
#pragma once

#include <cstddef>

#include "harness/ptx/counts.h"

namespace ulpgate::sim {

// It reads these variables once, at its first call. Each sets the ptx::Options of its name.
inline constexpr const char* arch_variable = "ULPGATE_SIM_ARCH";
inline constexpr const char* warp_order_variable = "ULPGATE_SIM_WARP_ORDER";
inline constexpr const char* approx_seed_variable = "ULPGATE_SIM_APPROX_SEED";
inline constexpr const char* schedule_seed_variable = "ULPGATE_SIM_SCHEDULE_SEED";
inline constexpr const char* instruction_limit_variable = "ULPGATE_SIM_INSTRUCTION_LIMIT";
inline constexpr const char* threads_variable = "ULPGATE_SIM_THREADS";
// "0" turns a check off.
inline constexpr const char* races_variable = "ULPGATE_SIM_FINDS_RACES";
inline constexpr const char* uninitialised_variable = "ULPGATE_SIM_FINDS_UNINITIALISED";

inline constexpr const char* default_arch = "sm_90";

}  // namespace ulpgate::sim

extern "C" {

/// The last fault of a launch or of a copy to the host, in words. Empty if there has been none.
const char* ulpgate_sim_finding();

/// From now on kernels may touch only this part of its allocation. Copies and fills still reach
/// the rest, so guard zones fault here where a GPU would only let them be overwritten.
bool ulpgate_sim_confine(const void* start, std::size_t bytes);

/// Makes this part of an allocation uninitialised again.
bool ulpgate_sim_forget(const void* start, std::size_t bytes);

/// The work of the launches since the last call.
void ulpgate_sim_take_counts(ulpgate::ptx::Counts* counts);

/// Runs each block's warps in the other order from now on.
void ulpgate_sim_turn_warp_order();
}

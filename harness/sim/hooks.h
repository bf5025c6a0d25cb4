// What the simulator offers beyond the CUDA runtime's interface.
#pragma once

#include <cstddef>
#include <map>
#include <string>

#include "harness/ptx/counts.h"
#include "harness/ptx/options.h"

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

/// Their values for these options, with `arch` as the arch's name.
inline std::map<std::string, std::string> variables_for(const ptx::Options& options,
                                                        const std::string& arch) {
  return {
      {arch_variable, arch},
      {warp_order_variable, options.warp_order == ptx::WarpOrder::reverse ? "reverse" : "forward"},
      {approx_seed_variable, std::to_string(options.approx_seed)},
      {schedule_seed_variable, std::to_string(options.schedule_seed)},
      {instruction_limit_variable, std::to_string(options.instruction_limit)},
      {threads_variable, std::to_string(options.threads)},
      {races_variable, options.finds_races ? "1" : "0"},
      {uninitialised_variable, options.finds_uninitialised ? "1" : "0"}};
}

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

/// Grows when the device starts or ends some work, and is odd in between. Any thread may call it
/// at any time.
std::uint64_t ulpgate_sim_activity();
}

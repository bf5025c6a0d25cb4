// A user's .cu file, made into a kernel library.
#pragma once

#include <deque>

#include "harness/device/device.h"

namespace ulpgate {

/// Throws an Error if there is none.
Path find_nvcc();

/// The archs whose code may use what that arch alone has, as sm_90a's does: sm_90 and all later
/// ones, or only sm_90, as CMake builds the built-in kernels.
enum class ArchFeatures : std::uint8_t { all, hopper_only };

/// Writes `library`, whose folder is scratch space. The build comes from the cache if the compiler,
/// the flags and every file that it read are as they were. An Error holds nvcc's own message.
/// Returns a hash of the flags and the sources, wherever those lie.
std::string compile(const Path& source, const Command& flags, const std::deque<Device>& devices,
                    const Path& library, ArchFeatures features = ArchFeatures::all);

/// As `compile`, without the cache.
void compile_afresh(const Path& source, const std::deque<Device>& devices, const Path& library);

}  // namespace ulpgate

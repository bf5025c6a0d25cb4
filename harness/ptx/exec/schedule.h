// The order in which a grid's blocks run. It depends on the options alone, never on the host.
#pragma once

#include "harness/ptx/launch.h"

namespace ulpgate::ptx {

/// How many blocks of the launch the GPU holds at once.
std::uint64_t max_resident(const Program& program, const Launch& launch, const Arch& arch);

/// Throws the Fault of the first block in the schedule that has one.
Counts run_blocks(const Program& program, const Launch& launch, GlobalMemory& memory,
                  const Options& options);

}  // namespace ulpgate::ptx

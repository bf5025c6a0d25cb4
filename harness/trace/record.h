#pragma once

#include <cstdint>

#include "harness/base/process.h"

namespace ulpgate::trace {

/// Replaces this process by `command`, whose Pythons then record into `folder`. So the command has
/// its streams, its signals and its exit status. With `steps` of 0, all are recorded.
[[noreturn]] void record(const Path& folder, std::uint64_t steps, const Command& command);

}  // namespace ulpgate::trace

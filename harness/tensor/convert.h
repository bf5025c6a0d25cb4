// From one format to another, at the speed of memory.
#pragma once

#include <span>

#include "reference/numbers/format.h"

namespace ulpgate {

/// Rounds each value once, as `encode` does. Between equal formats below fp64 it copies the bits.
/// Neither side need be aligned.
void convert(Format from, std::span<const std::byte> values, Format to, std::byte* target);

}  // namespace ulpgate

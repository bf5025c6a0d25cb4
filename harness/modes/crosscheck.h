#pragma once

#include "harness/check/pipeline.h"

namespace ulpgate {

/// Checks on each GPU and on the simulator as its arch, and counts the bits that differ.
Results run_crosscheck(CheckRequest request, const Progress& progress = {});

}  // namespace ulpgate

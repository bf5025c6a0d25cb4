#pragma once

#include "harness/base/process.h"
#include "harness/ptx/options.h"

namespace ulpgate {

/// The flags that give these options, where they are not the defaults.
Command flags_for(const ptx::Options& sim);

}  // namespace ulpgate

#pragma once

#include "harness/ptx/options.h"
#include "harness/ptx/program.h"
#include "harness/ptx/scopes.h"

namespace ulpgate::ptx {

/// Decodes a kernel, and the functions that it calls. An instruction that the simulator lacks
/// becomes a step that names it, so it does no harm on a path that never runs.
Program decode_kernel(const Source& source, const Function& kernel, const Globals& globals,
                      const Options& options);

}  // namespace ulpgate::ptx

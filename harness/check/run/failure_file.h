// The file that replays a failure.
#pragma once

#include "harness/check/result.h"

namespace ulpgate {

/// Saves the problem in `folder`, and notes it in the result. `replay` is the command that the file
/// completes, or empty if there is none. Returns a note if the file could not be written.
std::string save_failure(const Path& folder, const Problem& problem, const Tensors& outputs,
                         Command replay, const Rule& rule, CaseResult& result);

}  // namespace ulpgate

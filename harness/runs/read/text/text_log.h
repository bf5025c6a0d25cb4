#pragma once

#include "harness/runs/read/source.h"
#include "harness/runs/run.h"

namespace ulpgate::runs {

/// Offers each line to every reader of lines, in one pass, and keeps what the best of them found.
Run read_text_log(Source& source, const ReadOptions& options);

}  // namespace ulpgate::runs

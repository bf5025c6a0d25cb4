// Reads a probe's logs.
#pragma once

#include "harness/bisect/run/job.h"

namespace ulpgate::bisect {

/// Of a probe that has a result.
Record read_record(const Path& probe, const runs::ReadOptions& options);

}  // namespace ulpgate::bisect

#pragma once

#include "harness/check/names.h"
#include "harness/check/result.h"

namespace ulpgate {

/// Judges files that hold an op's inputs and `out`. `op` may be null, to take it from each file.
/// Every file is read and checked before any is judged.
Results judge_files(const std::vector<Path>& paths, const Op* op, const Settings& settings,
                    const Rule& rule, std::optional<Format> raw);

}  // namespace ulpgate

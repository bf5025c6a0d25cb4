// Whether a kernel's outputs have changed at all.
#pragma once

#include "harness/check/pipeline.h"

namespace ulpgate {

/// A file is written only if all its cases pass and repeat, and some of them are new or have
/// changed.
/// Known failures are left out of it, and do not hold the other cases back. Goldens of other
/// inputs stay beside the new ones, unless it `prunes` them.
Results record_goldens(CheckRequest request, const Path& folder,
                       const std::vector<KnownFailure>& known, bool prunes,
                       const Progress& progress = {});

/// Bit for bit, unless the request's rule gives a number of ULPs. The budget still applies. Each
/// case's max_ulp is from its golden. Unless the request chooses cases, it covers all that are
/// recorded; and if it `covers_all_kernels`, all the files of its targets.
Results verify_goldens(CheckRequest request, const Path& folder, bool covers_all_kernels,
                       const Progress& progress = {});

}  // namespace ulpgate

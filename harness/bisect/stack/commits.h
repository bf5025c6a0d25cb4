// Bisects the commits of one repository or of several.
#pragma once

#include "harness/bisect/result.h"
#include "harness/bisect/run/workspace.h"
#include "harness/bisect/space/range.h"

namespace ulpgate::bisect {

/// What each search of commits works with.
struct CommitSearch {
  const Members& members;
  const RangeOptions& options;
  const Plan& plan;
  Workspace& workspace;
  Prober& prober;
};

/// Throws an Error at once if there is nothing to search between the ends.
void vet_range(const Members& members, const Ends& ends, const RangeOptions& options);

Result bisect_commits(const CommitSearch& context, const Ends& ends);

}  // namespace ulpgate::bisect

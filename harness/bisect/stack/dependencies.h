// Goes on from a culprit into what it brings in: a submodule's commits, a pinned dependency's, or
// a merged branch.
#pragma once

#include "harness/bisect/stack/commits.h"

namespace ulpgate::bisect {

/// Takes out the culprits that are only the bases of a range's branches, and notes those that
/// --path passed over.
void vet_culprits(const Range& range, Result& result);

/// Gives each culprit its author and files, or replaces it with those inside it.
void follow_dependencies(const CommitSearch& context, bool opens_merges, Result& result);

}  // namespace ulpgate::bisect

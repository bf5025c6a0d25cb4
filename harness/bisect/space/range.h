// The commits between two ends, as a space to search.
#pragma once

#include "harness/bisect/search.h"
#include "harness/bisect/space/repository.h"

namespace ulpgate::bisect {

struct RangeOptions {
  bool first_parent = false;
  std::vector<std::string> paths{};
  std::pair<std::string, std::string> within{};  ///< the only commits to try of a dependency
};

struct Range {
  Space space;
  /// Ancestors of the older end from which commits of the range branch off. They are taken to be as
  /// that end is, until a run shows otherwise.
  std::set<Node> bases{};
};

/// `good` and `bad` are full ids. Throws an Error if there is nothing to search between them.
Range range_between(const Repository& repository, const std::string& good, const std::string& bad,
                    const RangeOptions& options);

}  // namespace ulpgate::bisect

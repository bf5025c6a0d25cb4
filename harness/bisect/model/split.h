// Which nodes, if they were run, would tell most about where a culprit is.
#pragma once

#include "harness/bisect/model/posterior.h"

namespace ulpgate::bisect {

/// Up to `count` nodes that cut `mass`, which sums to 1, into the most even parts. None if no node
/// that can be run cuts it at all.
std::vector<Node> best_splits(const Graph& graph, const Evidence& evidence,
                              const std::vector<double>& mass, std::size_t count);

}  // namespace ulpgate::bisect

// Signs that a search's runs show its set-up, and not its commits.
#pragma once

#include "harness/bisect/metrics/metrics.h"

namespace ulpgate::bisect {

/// How many of the latest probes, in a row, could not be tested.
std::size_t untestable_streak(const Trials& trials, const Criteria& criteria);

/// The latest probe, if three of that streak are of nodes that could be tested before.
const Record* probe_that_stopped_working(const Trials& trials, const Criteria& criteria);

/// A run that lacks the first steps of an earlier run of its node, as from a checkpoint of that.
const Record* run_that_resumed(const Trials& trials);

}  // namespace ulpgate::bisect

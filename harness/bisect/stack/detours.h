// Ways between two states, other than by date.
#pragma once

#include "harness/bisect/stack/timeline.h"

namespace ulpgate::bisect {

/// It costs a run. Along any one line, the states that it accepts are taken to lie together.
using StateTest = std::function<bool(const State&)>;

/// Moves one line from `state` as far toward `limit` as `works` allows.
State farthest_along(State state, std::size_t line, std::size_t limit, const StateTest& works);

/// From `from` toward `to`, one line at a time. Where none can move alone, it tries a few commits
/// of two lines at once. Returns the states at which it turns.
std::vector<State> climb(const State& from, const State& to, const StateTest& works);

/// The same commits as by date, in an order in which fewer states do not run.
std::vector<State> way_around(const Timeline& timeline, const State& from, const State& to,
                              const StateTest& runs);

}  // namespace ulpgate::bisect

// The states that several repositories had together.
#pragma once

#include "harness/bisect/search.h"

namespace ulpgate::bisect {

/// One repository's commits along its first parents, the oldest first.
struct Line {
  std::vector<Label> commits;
  std::vector<std::int64_t> times;  ///< which never fall
};

/// A place in each line.
using State = std::vector<std::size_t>;

struct Timeline {
  std::vector<Line> lines;
  bool seeks_fix = false;

  [[nodiscard]] State first() const { return State(lines.size()); }
  [[nodiscard]] State last() const;
  /// Both of these and the states between, by date. Each differs from the last by one commit.
  [[nodiscard]] std::vector<State> path(const State& from, const State& to) const;
  [[nodiscard]] Subject subject_at(const State& state) const;
  [[nodiscard]] State state_of(const Subject& subject) const;
  /// A node's label is the latest commit that its state has and the one before lacks.
  [[nodiscard]] Space space_of(const std::vector<State>& path) const;
};

}  // namespace ulpgate::bisect

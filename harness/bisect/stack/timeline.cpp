#include "harness/bisect/stack/timeline.h"

#include <algorithm>

namespace ulpgate::bisect {
namespace {

/// Commits of one second go by their distance from the newer end, so that lines advance together.
auto order_of(const Line& line, std::size_t place) {
  return std::pair(line.times[place], static_cast<std::ptrdiff_t>(place) - std::ssize(line.times));
}

}  // namespace

State Timeline::last() const {
  State state;
  std::ranges::transform(lines, std::back_inserter(state),
                         [](const Line& line) { return line.commits.size() - 1; });
  return state;
}

std::vector<State> Timeline::path(const State& from, const State& to) const {
  std::vector<State> states = {from};
  while (states.back() != to) {
    State state = states.back();
    std::size_t next = lines.size();
    for (std::size_t line = 0; line < lines.size(); ++line) {
      if (state[line] < to[line] &&
          (next == lines.size() ||
           order_of(lines[line], state[line] + 1) < order_of(lines[next], state[next] + 1))) {
        next = line;
      }
    }
    ++state[next];
    states.push_back(std::move(state));
  }
  return states;
}

Subject Timeline::subject_at(const State& state) const {
  Subject subject;
  subject.checkouts.reserve(lines.size());
  for (std::size_t line = 0; line < lines.size(); ++line) {
    subject.checkouts.push_back({lines[line].commits[state[line]].id});
  }
  return subject;
}

State Timeline::state_of(const Subject& subject) const {
  State state = first();
  for (std::size_t line = 0; line < lines.size(); ++line) {
    const std::vector<Label>& commits = lines[line].commits;
    state[line] = static_cast<std::size_t>(
        std::ranges::find(commits, subject.checkouts[line].commit, &Label::id) - commits.begin());
  }
  return state;
}

Space Timeline::space_of(const std::vector<State>& path) const {
  Space space{chain(path.size()), {}, {}, seeks_fix};
  for (Node node = 0; node < path.size(); ++node) {
    const State& state = path[node];
    const auto recency = [&](std::size_t line) {
      return std::pair(node == 0 || state[line] != path[node - 1][line],
                       order_of(lines[line], state[line]));
    };
    std::size_t latest = 0;
    for (std::size_t line = 1; line < lines.size(); ++line) {
      latest = recency(line) > recency(latest) ? line : latest;
    }
    space.subjects.push_back(subject_at(state));
    space.labels.push_back(lines[latest].commits[state[latest]]);
  }
  return space;
}

}  // namespace ulpgate::bisect

#include "harness/bisect/stack/detours.h"

#include <algorithm>
#include <numeric>

namespace ulpgate::bisect {
namespace {

/// The shortest first, and none beyond `to`.
std::vector<State> joint_moves(const State& from, const State& to) {
  std::vector<State> moves;
  for (const auto& [own, other] : {std::pair<std::size_t, std::size_t>(1, 1), {2, 1}, {1, 2}}) {
    for (std::size_t first = 0; first < from.size(); ++first) {
      for (std::size_t second = first + 1; second < from.size(); ++second) {
        if (from[first] + own <= to[first] && from[second] + other <= to[second]) {
          State& move = moves.emplace_back(from);
          move[first] += own;
          move[second] += other;
        }
      }
    }
  }
  return moves;
}

}  // namespace

State farthest_along(State state, std::size_t line, std::size_t limit, const StateTest& works) {
  const auto works_at = [&](std::size_t place) {
    State tried = state;
    tried[line] = place;
    return works(tried);
  };
  if (limit == state[line] || works_at(limit)) {
    state[line] = limit;
  }
  for (std::size_t middle = std::midpoint(state[line], limit); middle != state[line];
       middle = std::midpoint(state[line], limit)) {
    (works_at(middle) ? state[line] : limit) = middle;
  }
  return state;
}

std::vector<State> climb(const State& from, const State& to, const StateTest& works) {
  std::vector<State> turns = {from};
  for (std::size_t known = 0; known < turns.size();) {
    known = turns.size();
    for (std::size_t line = 0; line < from.size(); ++line) {
      // Most lines cannot move at all, which one run shows.
      State next = turns.back();
      if (++next[line] <= to[line] && works(next)) {
        turns.push_back(farthest_along(next, line, to[line], works));
      }
    }
    const std::vector<State> moves =
        known == turns.size() ? joint_moves(turns.back(), to) : std::vector<State>();
    if (const auto move = std::ranges::find_if(moves, works); move != moves.end()) {
      turns.push_back(*move);
    }
  }
  return turns;
}

std::vector<State> way_around(const Timeline& timeline, const State& from, const State& to,
                              const StateTest& runs) {
  std::vector<State> turns = climb(from, to, runs);
  std::vector<State> behind = {to};
  for (std::size_t line = 0; line < from.size(); ++line) {
    behind.push_back(farthest_along(behind.back(), line, turns.back()[line], runs));
  }
  turns.insert(turns.end(), behind.rbegin(), behind.rend());
  std::vector<State> way = {from};
  for (const State& turn : turns) {
    const std::vector<State> leg = timeline.path(way.back(), turn);
    way.insert(way.end(), leg.begin() + 1, leg.end());
  }
  return way;
}

}  // namespace ulpgate::bisect

// For tests: repositories that move in lockstep.
#pragma once

#include <random>

#include "harness/bisect/stack/timeline.h"

namespace ulpgate::bisect {

/// The first repository uses the others. Now and then one of those changes its interface, and no
/// state runs until the first has followed, some commits later.
class LockstepWorld {
 public:
  struct Place {
    std::size_t line;
    std::size_t commit;
    bool operator==(const Place&) const = default;
  };

  LockstepWorld(std::size_t repositories, std::size_t commits, std::uint64_t seed) : random_(seed) {
    timeline.lines.resize(repositories);
    for (std::size_t line = 0; line < repositories; ++line) {
      add(line, 0);
    }
    std::vector<Place> unfollowed;
    for (std::size_t time = 1; time <= commits || !unfollowed.empty(); ++time) {
      const Place place = add(random_() % repositories, time);
      places.push_back(place);
      if (place.line > 0 && time < commits && random_() % 10 == 0) {
        unfollowed.push_back(place);
      } else if (place.line == 0 && !unfollowed.empty() && random_() % 2 == 0) {
        pairs.emplace_back(unfollowed.front(), place);
        unfollowed.erase(unfollowed.begin());
      }
    }
  }

  [[nodiscard]] static bool has(const Subject& subject, const Place& place) {
    const std::string& id = subject.checkouts[place.line].commit;
    return std::stoul(id.substr(id.find('-') + 1)) >= place.commit;
  }
  [[nodiscard]] bool runs(const Subject& subject) const {
    return std::ranges::all_of(
        pairs, [&](auto& pair) { return has(subject, pair.first) == has(subject, pair.second); });
  }
  [[nodiscard]] std::string id_of(const Place& place) const {
    return timeline.lines[place.line].commits[place.commit].id;
  }

  /// Whether it is none of a pair.
  [[nodiscard]] bool is_separable(const Place& place) const {
    return std::ranges::none_of(
        pairs, [&](auto& pair) { return pair.first == place || pair.second == place; });
  }

  Timeline timeline;
  std::vector<Place> places;                   ///< of all the commits, by date
  std::vector<std::pair<Place, Place>> pairs;  ///< that run only together

 private:
  Place add(std::size_t line, std::size_t time) {
    Line& own = timeline.lines[line];
    own.commits.push_back({std::to_string(line) + "-" + std::to_string(own.commits.size()), "",
                           "r" + std::to_string(line)});
    own.times.push_back(static_cast<std::int64_t>(time));
    return {line, own.commits.size() - 1};
  }

  std::mt19937_64 random_;
};

}  // namespace ulpgate::bisect

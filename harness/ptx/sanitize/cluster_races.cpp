#include "harness/ptx/sanitize/cluster_races.h"

#include <algorithm>

namespace ulpgate::ptx {

void ClusterRaceFinder::start() {
  uses_ = {};
  stores_ = {};
  stored_regions_.clear();
}

const ClusterRaceFinder::Use* ClusterRaceFinder::access(Address address, Use use) {
  constexpr std::size_t max_uses = 64;
  const unsigned block_threads = ordering_.block_warps() * warp_size;
  const unsigned thread = use.touch.thread;
  use.touch.time = ordering_.now();
  std::vector<Use>& uses = uses_[address / line_bytes];
  for (const Use& earlier : uses) {
    if ((earlier.marks & use.marks) != 0 &&
        (use.changes || (earlier.changes && !use.touch.writes)) &&
        earlier.touch.thread / block_threads != thread / block_threads &&
        !ordering_.is_before(earlier.touch.time, earlier.touch.thread, thread)) {
      return &earlier;
    }
  }
  // To other blocks, the lanes of a warp are one.
  const auto is_alike = [&](const Use& other) {
    return other.touch.thread / warp_size == thread / warp_size &&
           other.touch.writes == use.touch.writes && other.changes == use.changes;
  };
  if (!uses.empty() && is_alike(uses.back()) && uses.back().touch.time == use.touch.time) {
    uses.back().marks |= use.marks;
    return nullptr;
  }
  std::erase_if(
      uses, [&](const Use& other) { return is_alike(other) && (other.marks & ~use.marks) == 0; });
  if (uses.size() == max_uses) {
    uses.erase(uses.begin());
  }
  uses.push_back(use);
  return nullptr;
}

void ClusterRaceFinder::start_store(const Region& region, Address address, const Use& use) {
  stored_regions_.insert(region.start);
  stores_[address / line_bytes].push_back(use);
}

void ClusterRaceFinder::end_store(Address address, std::uint64_t marks) {
  std::vector<Use>& stores = stores_[address / line_bytes];
  if (const auto store = std::ranges::find(stores, marks, &Use::marks); store != stores.end()) {
    stores.erase(store);
  }
}

const ClusterRaceFinder::Use* ClusterRaceFinder::store_to(Address address,
                                                          std::uint64_t marks) const {
  const auto line = stores_.find(address / line_bytes);
  if (line == stores_.end()) {
    return nullptr;
  }
  const auto store = std::ranges::find_if(
      line->second, [&](const Use& each) { return (each.marks & marks) != 0; });
  return store == line->second.end() ? nullptr : &*store;
}

}  // namespace ulpgate::ptx

// Finds races on global memory within one cluster, which global_races.h takes for a single thread:
// between two of its blocks, and between a thread and a bulk store that has not landed.
#pragma once

#include <set>
#include <unordered_map>
#include <vector>

#include "harness/ptx/sanitize/races.h"

namespace ulpgate::ptx {

class ClusterRaceFinder {
 public:
  /// Of some bytes within one line.
  struct Use {
    std::uint64_t marks = 0;
    Touch touch;
    bool changes = false;  ///< it wrote a new value
  };

  ClusterRaceFinder(const Ordering& ordering, bool has_several_blocks)
      : ordering_(ordering), has_several_blocks_(has_several_blocks) {}

  void start();
  [[nodiscard]] bool has_several_blocks() const { return has_several_blocks_; }
  [[nodiscard]] bool has_stores_to(const Region& region) const {
    return stored_regions_.contains(region.start);
  }

  /// Returns an access by another block that this one races with, or null.
  const Use* access(Address address, Use use);
  /// After an atomic or volatile access, through which the blocks may have told each other to go
  /// on.
  void synchronise() { uses_ = {}; }

  void start_store(const Region& region, Address address, const Use& use);
  void end_store(Address address, std::uint64_t marks);
  /// A bulk store that is on its way to any of these bytes, or null.
  [[nodiscard]] const Use* store_to(Address address, std::uint64_t marks) const;

 private:
  using Lines = std::unordered_map<Address, std::vector<Use>>;

  const Ordering& ordering_;
  bool has_several_blocks_;
  Lines uses_;
  Lines stores_;
  std::set<Address> stored_regions_;
};

}  // namespace ulpgate::ptx

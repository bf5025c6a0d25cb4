// Several reports, or the shards of one check, as one.
#pragma once

#include <set>

#include "harness/results/report.h"

namespace ulpgate {

class Merger {
 public:
  /// Throws an Error if the part does not go with those before it.
  void add(const Report& part);
  /// A shard that is missing makes a pass inconclusive.
  Report finish() &&;

 private:
  Report all_;
  std::set<Untested> untested_;
  /// The numbers that have come, by plan and count.
  std::map<std::pair<std::string, std::size_t>, std::set<std::size_t>> shards_;
};

}  // namespace ulpgate

// Lines up the calls of two runs, though modules may have been renamed, fused or added.
#pragma once

#include <set>

#include "harness/trace/trace.h"

namespace ulpgate::trace {

template <class Each>
struct Both {
  Each good{};
  Each bad{};
};

/// Two calls that stand for each other.
struct Match {
  Both<const Call*> calls;
  std::vector<Match> children;
  /// The calls within them that have no match, and so count as their own code.
  Both<std::vector<const Call*>> merged;
};

/// It remembers which modules it has paired, so give it the steps in order.
class Aligner {
 public:
  /// Of the scripts of two steps.
  Match align(const Call& good, const Call& bad);

 private:
  void pair_modules(const Call& good, const Call& bad);
  [[nodiscard]] Match match(const Call& good, const Call& bad, bool is_script) const;

  /// From the good run's names to the bad run's.
  std::map<std::string, std::string> names_;
  Both<std::set<std::string>> seen_;
};

/// The ports that stand for each other: by name, or else by their order.
std::vector<Both<Port>> pair_ports(const Ports& good, const Ports& bad);

/// The same for weights, whose modules may have other names. One with no partner is left out.
std::vector<Both<Port>> pair_weights(const Ports& good, const Ports& bad);

}  // namespace ulpgate::trace

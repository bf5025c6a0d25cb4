// A pass is earned. Each thing that a command expects to cover ends as checked, as excused by the
// user, or as not checked for a reason, and one function makes the verdict of that.
#pragma once

#include <string>
#include <vector>

#include "harness/results/verdict.h"

namespace ulpgate {

/// A case, tensor, file or shard that has no result, or whose result does not count.
struct Omission {
  std::string what;
  std::string reason;

  bool operator==(const Omission&) const = default;
};

struct Coverage {
  std::int64_t passed = 0;
  std::int64_t failed = 0;
  std::vector<Omission> excused{};
  std::vector<Omission> unchecked{};

  /// Counts one thing. If it is inconclusive, it is not checked, as `why` says.
  void add(Verdict verdict, const Omission& why = {});
};

/// A failure stands whatever else is missing. A pass needs something checked and nothing unchecked.
Verdict verdict_of(const Coverage& coverage);

}  // namespace ulpgate

#include "harness/results/coverage.h"

namespace ulpgate {

void Coverage::add(Verdict verdict, const Omission& why) {
  if (verdict == Verdict::inconclusive) {
    unchecked.push_back(why);
  } else {
    ++(verdict == Verdict::pass ? passed : failed);
  }
}

Verdict verdict_of(const Coverage& coverage) {
  if (coverage.failed > 0) {
    return Verdict::fail;
  }
  return coverage.passed > 0 && coverage.unchecked.empty() ? Verdict::pass : Verdict::inconclusive;
}

}  // namespace ulpgate

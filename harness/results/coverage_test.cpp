#include "harness/results/coverage.h"

#include <gtest/gtest.h>

namespace ulpgate {
namespace {

TEST(Coverage, APassNeedsSomethingCheckedAndNothingUnchecked) {
  Coverage coverage;
  EXPECT_EQ(verdict_of(coverage), Verdict::inconclusive);
  coverage.excused.push_back({"odd", "a known failure"});
  EXPECT_EQ(verdict_of(coverage), Verdict::inconclusive);
  coverage.add(Verdict::pass);
  EXPECT_EQ(verdict_of(coverage), Verdict::pass);
  coverage.add(Verdict::inconclusive, {"huge", "it may overflow"});
  EXPECT_EQ(verdict_of(coverage), Verdict::inconclusive);
  coverage.add(Verdict::fail);
  EXPECT_EQ(verdict_of(coverage), Verdict::fail);
}

}  // namespace
}  // namespace ulpgate

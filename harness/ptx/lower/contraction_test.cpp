// Each expectation is what the machine code of ptxas 13.0 does with such a program, for sm_90.
#include <gtest/gtest.h>

#include <bit>

#include "harness/ptx/tests/test_bench.h"

namespace ulpgate::ptx {
namespace {

// (1 + 2^-12)² - 1 is 2^-11 + 2^-24, of which a rounded product loses the second term.
constexpr float if_fused = 0x1p-11F + 0x1p-24F;
constexpr float if_rounded = 0x1p-11F;

/// %r0 after `code`, where %r1 is 1 + 2^-12, %r9 is 1, and %p0 is false. None is a constant.
float contracted(const std::string& code, const Options& options = {}) {
  const Words data =
      run_snippet("ld.global.v2.b32 {%r1, %r9}, [%data]; setp.ne.u32 %p0, %thread, 0;" + code +
                      "; st.global.b32 [%data], %r0;",
                  {0x3f800800, 0x3f800000}, {}, options);
  return std::bit_cast<float>(data[0]);
}

float with_between(const std::string& code, const std::string& factor = "%r1") {
  return contracted("mul.f32 %r2, %r1, " + factor + ";" + code + "; sub.f32 %r0, %r2, %r9");
}

TEST(Contraction, NeedsBothInstructionsToAllowIt) {
  const auto code = [](const std::string& multiply, const std::string& subtract) {
    return multiply + ".f32 %r2, %r1, %r1;" + subtract + ".f32 %r0, %r2, %r9";
  };
  EXPECT_EQ(contracted(code("mul", "sub")), if_fused);
  EXPECT_EQ(contracted(code("mul.ftz", "sub.ftz")), if_fused);
  EXPECT_EQ(contracted(code("mul", "sub.sat")), if_fused);
  EXPECT_EQ(contracted(code("mul.rn", "sub")), if_rounded);
  EXPECT_EQ(contracted(code("mul", "sub.rn")), if_rounded);
  EXPECT_EQ(contracted(code("mul.ftz", "sub")), if_rounded);
  EXPECT_EQ(contracted(code("mul", "sub"), {.contracts = false}), if_rounded);
}

TEST(Contraction, NeedsEveryUseToBeASum) {
  const std::string kept = "; st.global.b32 [%data + 4], %r3";
  EXPECT_EQ(with_between("add.f32 %r3, %r2, %r1" + kept), if_fused);
  EXPECT_EQ(with_between("mul.f32 %r3, %r2, %r1" + kept), if_rounded);
  EXPECT_EQ(with_between("add.f32 %r3, %r2, %r2" + kept), if_rounded);
  EXPECT_EQ(with_between("neg.f32 %r3, %r2" + kept), if_rounded);
}

TEST(Contraction, SeesThroughCopiesAndNegations) {
  const std::string negated = "mul.f32 %r2, %r1, %r1; mov.b32 %r3, %r2; neg.f32 %r4, %r3;";
  EXPECT_EQ(contracted(negated + "add.f32 %r0, %r4, %r9"), -if_fused);
  EXPECT_EQ(contracted(negated + "neg.f32 %r9, %r9; sub.f32 %r0, %r4, %r9"), -if_fused);
  EXPECT_EQ(contracted(negated + "neg.f32 %r9, %r9; sub.f32 %r0, %r9, %r4"), if_fused);
}

TEST(Contraction, FollowsValuesAndNotRegisters) {
  EXPECT_EQ(with_between("mov.f32 %r1, 5.0"), if_fused);
  EXPECT_EQ(contracted("mul.f32 %r1, %r1, %r1; sub.f32 %r0, %r1, %r9"), if_fused);
  EXPECT_EQ(with_between("@%p0 mov.f32 %r2, 5.0"), if_rounded);
  EXPECT_EQ(with_between("@!%p0 mov.f32 %r2, 5.0"), 4);
}

TEST(Contraction, CrossesABranchOnlyWithAConstantFactor) {
  for (const std::string branch :
       {"@%p0 bra over; st.global.b32 [%data], 0; over: mov.f32 %r1, 5.0",
        "@%p0 ld.global.f32 %r9, [%data]", "@%p0 ret", "div.rn.f32 %r9, %r9, %r9", "membar.cta"}) {
    EXPECT_EQ(with_between(branch), if_rounded) << branch;
    EXPECT_EQ(with_between(branch, "0f3F800800"), if_fused) << branch;
  }
  for (const std::string straight : {"bar.sync 0", "@%p0 add.f32 %r9, %r9, %r9",
                                     "mov.pred %p1, -1; @%p1 ld.global.f32 %r9, [%data + 4]"}) {
    EXPECT_EQ(with_between(straight), if_fused) << straight;
  }
}

TEST(Contraction, KeepsAFactorThatALoopOverwritesAfterTheProduct) {
  // The product is made in the first turn alone, and its factor is loaded anew in the second.
  EXPECT_EQ(contracted("mov.u32 %r5, 0; mov.u64 %d0, %data;"
                       "again: ld.global.f32 %r3, [%d0]; setp.ne.u32 %p1, %r5, 0; @%p1 bra done;"
                       "mul.f32 %r2, %r3, 0f3F800800; add.u64 %d0, %d0, 4; mov.u32 %r5, 1;"
                       "bra again; done: sub.f32 %r0, %r2, %r9"),
            if_fused);
}

TEST(Contraction, OfTwoProductsTakesTheOneWithFewerUsesOrElseTheFirst) {
  const std::string both = "mul.f32 %r2, %r1, %r1; mul.f32 %r3, %r1, 0f3F800800;";
  const std::string difference = "sub.f32 %r0, %r2, %r3;";
  const std::string other_use = "sub.f32 %r4, %r2, %r9;";
  EXPECT_EQ(contracted(both + difference), 0x1p-24F);
  EXPECT_EQ(contracted(both + other_use + difference + "st.global.b32 [%data + 4], %r4"),
            -0x1p-24F);
  // The first product is then needed as it is, and so its other use stays apart too.
  EXPECT_EQ(contracted(both + other_use + difference +
                       "st.global.b32 [%data + 4], %r0; mov.b32 %r0, %r4"),
            if_rounded);
}

TEST(Contraction, TakesInTheProductOfAnApproximateDivision) {
  // An H100's reciprocal of 1.5 is 0x3f2aaaab, which is 2/3 + 2^-24 / 3.
  for (const std::string divide : {"div.approx.f32", "div.full.f32"}) {
    EXPECT_EQ(
        contracted("add.f32 %r2, %r9, 0.5;" + divide + " %r3, %r2, %r2; sub.f32 %r0, %r3, %r9"),
        0x1p-25F);
  }
}

TEST(ConstantFolding, RoundsAProductAndAnApproximateFunctionCorrectly) {
  EXPECT_EQ(contracted("mov.f32 %r3, 0f3F800800; mul.f32 %r2, %r3, %r3; sub.f32 %r0, %r2, %r9"),
            if_rounded);
  // The unit's own results are one place lower.
  EXPECT_EQ(contracted("mov.f32 %r3, 2.0; rsqrt.approx.f32 %r0, %r3"), 0x1.6a09e6p-1F);
  EXPECT_EQ(contracted("div.full.f32 %r0, %r9, 0f11A8A570", {.contracts = false}),
            std::bit_cast<float>(0x6d424cdb));
}

}  // namespace
}  // namespace ulpgate::ptx

// Single instructions, with answers worked out from the PTX ISA.
#include <gmock/gmock.h>

#include <bit>

#include "harness/ptx/fault.h"
#include "harness/ptx/tests/test_bench.h"
#include "reference/numbers/format.h"
#include "reference/numbers/mpfr_number.h"
#include "reference/numbers/random.h"

namespace ulpgate::ptx {
namespace {

using Answers = std::vector<std::pair<std::string, std::uint32_t>>;

std::uint32_t result_of(const std::string& code, const Options& options = {}) {
  return run_snippet(code + "; st.global.b32 [%data], %r0;", {0}, {}, options)[0];
}

/// Each snippet leaves its result in %r0.
void expect_answers(const Answers& answers) {
  for (const auto& [code, expected] : answers) {
    EXPECT_EQ(result_of(code), expected) << code;
  }
}

TEST(Instructions, IntegerEdges) {
  expect_answers({
      {"mul.hi.s32 %r0, -2, 0x40000000", 0xffffffff},
      {"mul.hi.u32 %r0, -2, 0x40000000", 0x3fffffff},
      {"mul.hi.u64 %d0, -1, 5; cvt.u32.u64 %r0, %d0", 4},
      {"mad.wide.s32 %d0, -3, 5, 1; mov.b64 {_, %r0}, %d0", 0xffffffff},
      {"mov.b16 %h0, 0xffff; mul.wide.u16 %r0, %h0, 2", 0x1fffe},
      {"div.s32 %r0, -7, 2", 0xfffffffd},
      {"rem.s32 %r0, -7, 2", 0xffffffff},
      {"div.s32 %r0, 0x80000000, -1", 0x80000000},
      {"min.u32 %r0, -1, 3", 3},
      {"abs.s32 %r0, -5", 5},
      {"add.s16 %h0, 0x7fff, 1; cvt.s32.s16 %r0, %h0", 0xffff8000},
      {"cvt.s32.s8 %r0, 0x180", 0xffffff80},
      {"cvt.sat.u8.s32 %r0, 300", 255},
      {"cvt.sat.s8.s32 %r0, -300", 0xffffff80},
  });
}

TEST(Instructions, BitFields) {
  expect_answers({
      {"shl.b32 %r0, 1, 32", 0},
      {"shr.s32 %r0, -8, 40", 0xffffffff},
      {"shr.u32 %r0, -8, 40", 0},
      {"shf.l.wrap.b32 %r0, 0x80000000, 1, 33", 3},
      {"shf.r.clamp.b32 %r0, 5, 9, 77", 9},
      {"bfe.u32 %r0, 0xabcd, 4, 8", 0xbc},
      {"bfe.s32 %r0, 0xabcd, 4, 8", 0xffffffbc},
      {"bfe.s32 %r0, -1, 4, 0", 0},
      {"bfi.b32 %r0, 0xf5, 0x1111, 4, 4", 0x1151},
      {"prmt.b32 %r0, 0x33221180, 0x77665544, 0x8741", 0xff774411},
      {"lop3.b32 %r0, 0xf0, 0xcc, 0xaa, 0x1b; and.b32 %r0, %r0, 255", 0x1b},
      {"popc.b64 %r0, -1", 64},
      {"clz.b32 %r0, 0", 32},
      {"bfind.u32 %r0, 0", 0xffffffff},
      {"bfind.shiftamt.u32 %r0, 4", 29},
      {"brev.b32 %r0, 6", 0x60000000},
      {"mov.b16 %h0, 1; mov.b16 %h1, 2; mov.b32 %r0, {%h0, %h1}", 0x00020001},
  });
}

TEST(Instructions, FloatingPointModes) {
  expect_answers({
      {"add.rn.f32 %r0, 0f3F800000, 0f33800000", 0x3f800000},
      {"add.rp.f32 %r0, 0f3F800000, 0f33800000", 0x3f800001},
      {"fma.rm.f32 %r1, 1.0, 1.0, 0fB0000000; add.f32 %r0, %r1, 0f33000000", 0x3f800000},
      {"div.rz.f32 %r0, 1.0, 3.0", 0x3eaaaaaa},
      {"div.rn.f32 %r0, 1.0, 3.0", 0x3eaaaaab},
      {"mul.f32 %r0, 0f00800000, 0.5", 0x00400000},
      {"mul.ftz.f32 %r0, 0f80800000, 0.5", 0x80000000},
      {"add.sat.f32 %r0, 0.75, 0.75", 0x3f800000},
      {"sub.f32 %r0, 0f7F800000, 0f7F800000", 0x7fffffff},
      {"max.f32 %r0, 0f7FC00000, -2.0", 0xc0000000},
      {"max.NaN.f32 %r0, 0f7FC00000, -2.0", 0x7fffffff},
      {"min.f32 %r0, 0f00000000, 0f80000000", 0x80000000},
      {"max.f32 %r0, 0f80000000, 0f00000000", 0},
      {"copysign.f32 %r0, -1.0, 2.0", 0xc0000000},
      {"div.approx.f32 %r0, 0f7F000000, 0f7F000000", 0},
      {"div.full.f32 %r0, 0f7F000000, 0f7F000000", 0x3f800000},
      {"ex2.approx.f32 %r0, -130.0", 0x00080000},
      {"ex2.approx.ftz.f32 %r0, -130.0", 0},
      {"ex2.approx.f32 %r0, 0fFF800000", 0},
      {"setp.ne.f32 %p0, 0f7FC00000, 1.0; selp.u32 %r0, 1, 0, %p0", 0},
      {"setp.geu.f32 %p0|%p1, 0f7FC00000, 1.0; selp.u32 %r0, 1, 2, %p1", 2},
      {"setp.eq.s32 %p1, 1, 1; setp.lt.and.s32 %p0, 1, 2, !%p1; selp.u32 %r0, 1, 2, %p0", 2},
      {"set.lt.u32.f32 %r0, 1.0, 2.0", 0xffffffff},
      {"testp.finite.f32 %p0, 0fFF800000; selp.u32 %r0, 1, 2, %p0", 2},
  });
}

TEST(Instructions, HalvesAndConversions) {
  expect_answers({
      {"cvt.rn.bf16x2.f32 %r0, 1.0, 2.0", 0x3f804000},
      {"cvt.rz.f16x2.f32 %r0, 100000.0, 0f3F801FFF", 0x7bff3c00},
      {"cvt.rn.f16x2.f32 %r0, 100000.0, 0f7FC00000", 0x7c007fff},
      {"cvt.rn.relu.f16x2.f32 %r0, -1.0, 1.0", 0x00003c00},
      {"cvt.rna.tf32.f32 %r0, 0f3F801000", 0x3f802000},
      {"cvt.rn.satfinite.e4m3x2.f32 %h0, 1000.0, -1.0; cvt.u32.u16 %r0, %h0", 0x7eb8},
      {"mov.b16 %h0, 0x7eb8; cvt.rn.f16x2.e4m3x2 %r0, %h0", 0x5f00bc00},
      {"cvt.rni.s32.f32 %r0, 2.5", 2},
      {"cvt.rmi.s32.f32 %r0, -2.5", 0xfffffffd},
      {"cvt.rzi.s32.f32 %r0, 0f4F000000", 0x7fffffff},
      {"cvt.rzi.u32.f32 %r0, 0f7FC00000", 0},
      {"cvt.rz.f32.s32 %r0, 0x7fffffff", 0x4effffff},
      {"cvt.rpi.f32.f32 %r0, 1.25", 0x40000000},
      {"cvt.sat.f32.f32 %r0, -3.0", 0},
      {"mov.b32 %r1, 0x3c004000; mul.f16x2 %r0, %r1, %r1", 0x3c004400},
      // 1.125 x 1.8125 is a tie in bf16, which a tiny addend must break upward.
      {"mov.b16 %h0, 0x3f90; mov.b16 %h1, 0x3fe8; mov.b16 %h2, 1;"
       "fma.rn.bf16 %h3, %h0, %h1, %h2; cvt.u32.u16 %r0, %h3",
       0x4003},
  });
}

TEST(Instructions, LoadsExtendAndAtomicsReturnTheOldValue) {
  expect_answers({
      {"st.shared.b32 [shared], 0x80ff; ld.shared.s8 %r0, [shared+1]", 0xffffff80},
      {"st.shared.b32 [shared], -1; ld.shared.s32 %d0, [shared]; mov.b64 {%r1, %r0}, %d0",
       0xffffffff},
      {"cvta.shared.u64 %d0, shared; st.u32 [%d0+8], 7; ld.shared.u32 %r0, [shared+8]", 7},
      {"st.shared.f32 [shared], 1.0; atom.shared.add.f32 %r0, [shared], 2.0", 0x3f800000},
      {"st.shared.s32 [shared], 1; red.shared.min.s32 [shared], -4; ld.shared.s32 %r0, [shared]",
       0xfffffffc},
      {"atom.global.cas.b32 %r1, [%data], 0, 9; ld.global.b32 %r0, [%data]", 9},
  });
}

TEST(Instructions, TheFlagAfterASubtractionIsSetWhenNothingWasBorrowed) {
  expect_answers({
      {"sub.cc.u32 %r1, 5, 3; addc.u32 %r0, 0, 0", 1},
      {"sub.cc.u32 %r1, 3, 5; addc.u32 %r0, 0, 0", 0},
      {"add.cc.u32 %r1, 1, 1; subc.u32 %r0, 9, 2", 6},
  });
}

std::optional<Fault::Kind> fault_of(const std::string& code) {
  try {
    result_of(code);
  } catch (const Fault& fault) {
    return fault.kind();
  }
  return std::nullopt;
}

TEST(Instructions, AModifierThatIsNotCoveredIsRefused) {
  for (const char* code : {
           "cvt.rs.f16x2.f32 %r0, %r1, %r2, %r3",
           "fma.rn.oob.f16x2 %r0, %r1, %r2, %r3",
           "add.rz.f16x2 %r0, %r1, %r2",
           "add.ftz.bf16x2 %r0, %r1, %r2",
           "add.NaN.f32 %r0, %r1, %r2",
           "add.sat.u32 %r0, %r1, %r2",
           "add.ftz.f64 %d0, %d1, %d2",
           "min.relu.u32 %r0, %r1, %r2",
           "ex2.approx.sat.f32 %r0, %r1",
           "vshl.u32.u32.u32.sat.clamp %r0, %r1, %r2",
           "vmad.u32.u32.u32 %r0, %r1, %r2, %r3",
       }) {
    EXPECT_EQ(fault_of(code), Fault::Kind::unsupported) << code;
  }
}

// Each gives one result for all ones and for zero, the two values that the check tries.
TEST(Instructions, LuckDoesNotHideAnUninitialisedOperand) {
  const std::string load = "ld.shared.b32 %r1, [shared];";
  for (const char* code : {
           "max.s32 %r0, %r1, 7",
           "max.f32 %r0, %r1, 7.0",
           "mov.b32 %r2, 0x40004000; max.f16x2 %r0, %r1, %r2",
           "mov.b32 %r2, 0x70007; max.s16x2 %r0, %r1, %r2",
           "set.gt.u32.f32 %r0, %r1, 7.0",
           "testp.infinite.f32 %p0, %r1; selp.u32 %r0, 1, 2, %p0",
           "cvt.sat.f32.f32 %r0, %r1",
           "cvt.rzi.s32.f32 %r0, %r1",
       }) {
    EXPECT_EQ(fault_of(load + code), Fault::Kind::uninitialised) << code;
  }
  // The half of a pair that was written stays known.
  EXPECT_EQ(result_of("st.shared.b16 [shared], 0x3c00;" + load +
                      "fma.rn.f16x2 %r2, %r1, %r1, %r1; max.f16x2 %r2, %r2, %r1;"
                      "mov.b32 {%h0, _}, %r2; cvt.u32.u16 %r0, %h0"),
            0x4000);
}

struct Approximation {
  std::string opcode;
  testing::Big::Unary oracle;
  float least;
  float most;
  double relative_bound;
  double absolute_bound;
};

TEST(ApproximateFunctions, AreWithinTheirBoundsAndASeedMovesThem) {
  const auto reciprocal = [](mpfr_ptr y, mpfr_srcptr x, mpfr_rnd_t mode) {
    return mpfr_ui_div(y, 1, x, mode);
  };
  const std::vector<Approximation> functions = {
      {"ex2", mpfr_exp2, -100, 100, 0x1p-22, 0},
      {"lg2", mpfr_log2, 0.01F, 9, 0x1p-22, 0x1p-22},
      {"rcp", reciprocal, -9, 9, 0x1p-23, 0},
      {"rsqrt", mpfr_rec_sqrt, 0.01F, 99, std::exp2(-22.9), 0},
      {"sqrt", mpfr_sqrt, 0, 99, 0x1p-23, 0},
      {"tanh", mpfr_tanh, -4, 4, 0x1p-11, 0},
      {"sin", mpfr_sin, -6, 6, 0, std::exp2(-20.5)},
      {"cos", mpfr_cos, -6, 6, 0, std::exp2(-20.5)}};
  for (const Approximation& function : functions) {
    Words inputs(1024);
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const auto share =
          static_cast<float>(Draw{3, 0, static_cast<Index>(i), 1, 1024, 0, 1}.uniform());
      inputs[i] =
          std::bit_cast<std::uint32_t>(function.least + (function.most - function.least) * share);
    }
    const std::string code = "ld.global.f32 %r0, [%mine];" + function.opcode +
                             ".approx.f32 %r0, %r0; st.global.f32 [%mine], %r0;";
    const Words plain = run_snippet(code, inputs, block_of(1024));
    const Words seeded = run_snippet(code, inputs, block_of(1024), {.approx_seed = 5});
    int moved = 0;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const testing::Big exact =
          testing::Big(std::bit_cast<float>(inputs[i])).apply(function.oracle);
      for (const std::uint32_t result : {plain[i], seeded[i]}) {
        ASSERT_NEAR(std::bit_cast<float>(result), exact.to_double(),
                    std::max(function.relative_bound * std::abs(exact.to_double()),
                             function.absolute_bound))
            << function.opcode;
      }
      moved += seeded[i] != plain[i] ? 1 : 0;
    }
    EXPECT_GT(moved, 200) << function.opcode;
  }
}

}  // namespace
}  // namespace ulpgate::ptx

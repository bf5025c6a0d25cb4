#include <fmt/format.h>

#include "harness/ptx/tests/test_matchers.h"

namespace ulpgate::ptx {
namespace {

/// Two warps. %r0 is a thread's own word of shared memory, which holds 0, %r1 its neighbour's, and
/// %r2 that of its counterpart in the other warp. %p0 is true in thread 0, and %p1 in warp 0.
auto two_warps(const std::string& body, WarpOrder order) {
  return running(R"(mov.u32 %r0, shared; mad.lo.u32 %r0, %thread, 4, %r0;
    xor.b32 %r1, %r0, 4; xor.b32 %r2, %r0, 128; add.u32 %r3, %thread, 1;
    setp.eq.u32 %p0, %thread, 0; setp.lt.u32 %p1, %thread, 32;
    st.shared.u32 [%r0], 0; bar.sync 0;)" +
                     body,
                 block_of(64), {.warp_order = order});
}

void expect_race(const std::string& body, const std::string& words = "a race on shared memory") {
  for (const WarpOrder order : {WarpOrder::forward, WarpOrder::reverse}) {
    EXPECT_THAT(two_warps(body, order), faults_with(Fault::Kind::race, words)) << body;
  }
}

void expect_none(const std::string& body) {
  for (const WarpOrder order : {WarpOrder::forward, WarpOrder::reverse}) {
    EXPECT_NO_THROW(two_warps(body, order)()) << body;
  }
}

TEST(Races, NeedABarrierBetweenWarps) {
  expect_race("st.shared.u32 [%r0], %r3; ld.shared.u32 %r4, [%r2];", "no barrier");
  expect_race("ld.shared.u32 %r4, [%r2]; bar.warp.sync -1; st.shared.u32 [%r0], %r3;");
  expect_race("@%p0 st.shared.u32 [%r0], 1; membar.cta; @!%p1 ld.shared.u32 %r4, [shared];");
  expect_race("st.shared.u32 [%r0], %r3; st.shared.u32 [%r2], %r3;");
  expect_none("st.shared.u32 [%r0], %r3; bar.sync 0; ld.shared.u32 %r4, [%r2];");
  expect_none("ld.shared.u32 %r4, [%r2]; ld.shared.u32 %r4, [%r0]; ld.shared.u32 %r4, [shared];");
}

TEST(Races, NeedASyncWithinAWarp) {
  const std::string write = "st.shared.u32 [%r0], %r3;";
  const std::string pairs = "and.b32 %r5, %thread, 30; shl.b32 %r5, 3, %r5; bar.warp.sync %r5;";
  expect_race(write + "ld.shared.u32 %r4, [%r1];", "no __syncwarp");
  expect_none(write + "bar.warp.sync -1; ld.shared.u32 %r4, [%r1];");
  expect_none(write + pairs + "ld.shared.u32 %r4, [%r1];");
  expect_race(write + pairs + "xor.b32 %r1, %r0, 8; ld.shared.u32 %r4, [%r1];");
}

TEST(Races, AreFoundAmongManyReaders) {
  expect_race(
      "ld.shared.u32 %r4, [shared]; bar.warp.sync -1; setp.eq.u32 %p2, %thread, 63;"
      "@%p2 st.shared.u32 [shared], 1;");
}

TEST(Races, AreJudgedByteByByte) {
  expect_none("st.shared.u16 [%r0], %r3; st.shared.u16 [%r2+2], %r3;");
  expect_race("st.shared.u32 [%r0], %r3; ld.shared.u8 %r4, [%r2+3];");
}

TEST(Races, SpareThreadsThatWriteTheSameValue) {
  expect_none("st.shared.u32 [shared], 5; ld.shared.u32 %r4, [shared];");
  expect_race("@%p1 st.shared.u32 [shared], 5; ld.shared.u32 %r4, [shared];");
  expect_race("@%p1 st.shared.u32 [shared], %r3;");
  const std::string butterfly = "shfl.sync.bfly.b32 %r4, %r3, 1, 31, -1;";
  expect_none(butterfly + "@%p1 st.shared.u32 [shared], %r4;");
  expect_race(butterfly + "st.shared.u32 [shared], %r4;");
}

TEST(Races, SpareAtomicsAndVolatilesAmongThemselves) {
  expect_none("red.shared.add.u32 [shared], 1; bar.sync 0; ld.shared.u32 %r4, [shared];");
  expect_race("red.shared.add.u32 [shared], 1; ld.shared.u32 %r4, [shared];");
  expect_none("st.volatile.shared.u32 [%r0], %r3; ld.volatile.shared.u32 %r4, [%r1];");
}

TEST(Races, SpareWhatAFlagALockOrANamedBarrierOrders) {
  expect_none(R"(@%p1 bra wait; st.shared.u32 [%r0], %r3; bar.warp.sync -1; membar.cta;
    st.volatile.shared.u32 [shared], 1; ret;
    wait: ld.volatile.shared.u32 %r4, [shared]; setp.eq.u32 %p2, %r4, 0; @%p2 bra wait;
    ld.shared.u32 %r4, [%r2];)");
  for (const char* lock : {"[shared+4]", "[%data]"}) {
    expect_none(fmt::format(R"(wait: atom.cas.b32 %r4, {0}, 0, 1; setp.ne.u32 %p2, %r4, 0;
      @%p2 bra wait; st.shared.u32 [shared], %r3; membar.gl; atom.exch.b32 %r4, {0}, 0;)",
                            lock));
  }
  const std::string consumer = "bar.sync 1, 64; ld.shared.u32 %r4, [%r2];";
  expect_none("@%p1 bra take; st.shared.u32 [%r0], %r3; bar.arrive 1, 64; ret; take:" + consumer);
  expect_race("@%p1 bra take; bar.arrive 1, 64; st.shared.u32 [%r0], %r3; ret; take:" + consumer);
}

TEST(Races, CoverAnAsyncCopyUntilItLands) {
  const std::string copy = "cp.async.ca.shared.global [%r0], [%data], 4;";
  expect_race(copy + "bar.sync 0; cp.async.wait_all; ld.shared.u32 %r4, [%r2];");
  expect_none(copy + "cp.async.wait_all; bar.sync 0; ld.shared.u32 %r4, [%r2];");
}

TEST(Races, NameBothSourceLines) {
  expect_race(R"(
    .file 1 "sum.cu"
    .file 2 "/opt/cuda/bin/../include/atomics.hpp"
    .loc 1 10 3
    @%p1 st.shared.u32 [%r0], %r3;
    .loc 1 12 3
    .loc 2 99 1, function_name $L__info_string0, inlined_at 1 12 3
    @!%p1 red.shared.add.u32 [%r2], 1;)",
              "at sum.cu:12");
}

}  // namespace
}  // namespace ulpgate::ptx

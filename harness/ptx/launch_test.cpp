// Warps, barriers, and all that the simulator must refuse.
#include "harness/ptx/launch.h"

#include <gmock/gmock.h>

#include "harness/ptx/tests/test_matchers.h"

namespace ulpgate::ptx {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using Kind = Fault::Kind;

/// What a kernel then reads too early shows as all ones.
const Options unchecked{.finds_races = false, .finds_uninitialised = false};

TEST(Warps, DivergeInALoopAndMeetAtAShuffle) {
  const Words sums = run_snippet(R"(
    mov.u32 %r0, 0; mov.u32 %r1, 0;
    again: add.u32 %r0, %r0, %r1; add.u32 %r1, %r1, 1; setp.le.u32 %p0, %r1, %thread; @%p0 bra again;
    shfl.sync.idx.b32 %r2, %r0, 3, 31, -1; add.u32 %r0, %r0, %r2; st.global.u32 [%mine], %r0;)",
                                 Words(4), block_of(4));
  EXPECT_THAT(sums, ElementsAre(6, 7, 9, 12));
}

TEST(Warps, WaitAtAShuffleForLanesThatAreFurtherDownTheCode) {
  const Words values = run_snippet(R"(
    mov.u32 %r0, 5; setp.eq.u32 %p0, %thread, 1; @%p0 bra detour;
    back: shfl.sync.bfly.b32 %r1, %r0, 1, 31, -1; st.global.u32 [%mine], %r1; ret;
    detour: mov.u32 %r0, 8; bra back;)",
                                   Words(2), block_of(2));
  EXPECT_THAT(values, ElementsAre(8, 5));
}

TEST(Warps, ShufflesKeepToTheirSegments) {
  const auto shuffled = [](const std::string& form) {
    return run_snippet("shfl.sync." + form + ", -1; st.global.u32 [%mine], %r0;", Words(8),
                       block_of(8), unchecked);
  };
  EXPECT_THAT(shuffled("up.b32 %r0, %thread, 1, 0x1c00"), ElementsAre(0, 0, 1, 2, 4, 4, 5, 6));
  EXPECT_THAT(shuffled("down.b32 %r0|%p0, %thread, 2, 0x1c1f"),
              ElementsAre(2, 3, 2, 3, 6, 7, 6, 7));
  EXPECT_THAT(shuffled("idx.b32 %r0, %thread, 1, 0x1c1f"), ElementsAre(1, 1, 1, 1, 5, 5, 5, 5));
  EXPECT_THAT(shuffled("idx.b32 %r0, %thread, 20, 31"), Each(0xffffffff));
}

TEST(Warps, SyncFromDifferentBranches) {
  const Words values = run_snippet(R"(
    setp.eq.u32 %p0, %thread, 1; @%p0 bra writer;
    bar.warp.sync 3; ld.shared.u32 %r0, [shared]; st.global.u32 [%data], %r0; ret;
    writer: st.shared.u32 [shared], 4; bar.warp.sync 3;)",
                                   Words(1), block_of(2));
  EXPECT_THAT(values, ElementsAre(4));
}

TEST(Warps, ShuffleFromDifferentBranches) {
  const Words values = run_snippet(R"(
    setp.eq.u32 %p0, %thread, 1; @%p0 bra other;
    shfl.sync.bfly.b32 %r0, 5, 1, 31, 3; st.global.u32 [%mine], %r0; ret;
    other: shfl.sync.bfly.b32 %r1, 8, 1, 31, 3; st.global.u32 [%mine], %r1;)",
                                   Words(2), block_of(2));
  EXPECT_THAT(values, ElementsAre(8, 5));
}

TEST(Warps, MatchAndElect) {
  const auto result = [](const std::string& code) {
    return run_snippet(
        "shr.u32 %r1, %thread, 1; mov.b64 %d0, {7, %r1};" + code + "; st.global.u32 [%mine], %r0;",
        Words(4), block_of(4));
  };
  EXPECT_THAT(result("match.any.sync.b64 %r0, %d0, 15"), ElementsAre(3, 3, 12, 12));
  EXPECT_THAT(result("match.all.sync.b64 %r0, %d0, 15"), Each(0));
  EXPECT_THAT(result("match.all.sync.b32 %r0|%p0, 9, 15; @!%p0 trap"), Each(15));
  EXPECT_THAT(result("elect.sync _|%p0, 15; selp.u32 %r0, 1, 0, %p0"), ElementsAre(1, 0, 0, 0));
}

TEST(Warps, ALaneThatSpinsLetsOthersRun) {
  for (const unsigned writer : {1U, 40U}) {
    const Words values =
        run_snippet("setp.eq.u32 %p0, %thread, " + std::to_string(writer) + R"(; @%p0 bra set;
      spin: ld.volatile.global.u32 %r0, [%data]; setp.eq.u32 %p1, %r0, 0; @%p1 bra spin; ret;
      set: st.volatile.global.u32 [%data], 1;)",
                    Words(1), block_of(64));
    EXPECT_THAT(values, ElementsAre(1));
  }
}

TEST(Barriers, AMissingOneShowsUnderTheOtherWarpOrder) {
  const auto last_thread_reads = [](const std::string& barrier, WarpOrder order) {
    const std::string body = "setp.eq.u32 %p0, %thread, 0; @%p0 st.shared.u32 [shared], 7;" +
                             barrier + "ld.shared.u32 %r0, [shared]; st.global.u32 [%mine], %r0;";
    return run_snippet(body, Words(64), block_of(64),
                       {.warp_order = order, .finds_races = false, .finds_uninitialised = false})
        .back();
  };
  EXPECT_EQ(last_thread_reads("", WarpOrder::forward), 7);
  EXPECT_EQ(last_thread_reads("", WarpOrder::reverse), 0xffffffff);
  EXPECT_EQ(last_thread_reads("bar.sync 0;", WarpOrder::reverse), 7);
}

TEST(Barriers, CountVotesAndDoNotWaitForThreadsThatEnded) {
  const Words counts = run_snippet(R"(
    setp.ge.u32 %p0, %thread, 40; @%p0 ret;
    setp.lt.u32 %p1, %thread, 35; bar.red.popc.u32 %r0, 0, %p1; st.global.u32 [%mine], %r0;)",
                                   Words(40), block_of(128));
  EXPECT_THAT(counts, Each(35));
}

TEST(Barriers, ADeadlockIsReported) {
  EXPECT_THAT(running("shr.u32 %r0, %thread, 5; bar.sync %r0;", block_of(64)),
              faults_with(Kind::deadlock, "bar.sync"));
}

TEST(AsyncCopies, LandOnlyAtTheWaitForTheirGroup) {
  const Words seen = run_snippet(R"(
    cp.async.ca.shared.global [shared], [%data], 4; cp.async.commit_group;
    cp.async.ca.shared.global [shared+8], [%data], 8, 4; cp.async.commit_group;
    ld.shared.u32 %r0, [shared];
    cp.async.wait_group 1; ld.shared.u32 %r1, [shared]; ld.shared.u32 %r2, [shared+8];
    cp.async.wait_all; ld.shared.v2.u32 {%r3, %r4}, [shared+8];
    st.global.v4.u32 [%data], {%r0, %r1, %r2, %r3}; st.global.u32 [%data+16], %r4;)",
                                 {5, 6, 1, 1, 1}, {}, unchecked);
  EXPECT_THAT(seen, ElementsAre(0xffffffff, 5, 0xffffffff, 5, 0));
}

TEST(Barriers, InMemoryPassDataAndCountPhases) {
  const Words seen = run_snippet(R"(.shared .b64 gate;
    setp.eq.u32 %p0, %thread, 0; @%p0 mbarrier.init.shared.b64 [gate], 64; bar.sync 0;
    mov.u32 %r0, shared; mad.lo.u32 %r1, %thread, 4, %r0; xor.b32 %r2, %r1, 128;
    cp.async.ca.shared.global [%r1], [%mine], 4; cp.async.mbarrier.arrive.shared.b64 [gate];
    mbarrier.arrive.shared.b64 %d0, [gate];
    first: mbarrier.test_wait.shared.b64 %p1, [gate], %d0; @!%p1 bra first;
    ld.shared.u32 %r3, [%r2]; mbarrier.arrive.shared.b64 _, [gate];
    second: mbarrier.try_wait.parity.shared.b64 %p1, [gate], 1; @!%p1 bra second;
    st.shared.u32 [%r1], 0; st.global.u32 [%mine], %r3;)",
                                 counting(64), block_of(64));
  EXPECT_EQ(seen[0], 32);
  EXPECT_EQ(seen[63], 31);
}

TEST(Faults, AccessesOutOfBounds) {
  EXPECT_THAT(running("ld.global.u32 %r0, [%mine];", block_of(9)),
              faults_with(Kind::illegal_address,
                          "read of 4 bytes at offset 32 of an allocation of 32 bytes"));
  EXPECT_THAT(running("ld.global.u32 %r0, [%mine];", block_of(9)),
              faults_with(Kind::illegal_address, "thread (8, 0, 0)"));
  EXPECT_THAT(running("st.global.u8 [%data+-1], 0;"),
              faults_with(Kind::illegal_address, "offset -1"));
  EXPECT_THAT(running("st.shared.u32 [shared+256], 0;"),
              faults_with(Kind::illegal_address, "shared memory"));
  EXPECT_THAT(running("ld.u32 %r0, [0];"),
              faults_with(Kind::illegal_address, "nothing is allocated"));
  EXPECT_THAT(running("cvta.shared.u64 %d0, shared; ld.global.u32 %r0, [%d0];"),
              faults_with(Kind::illegal_address, ""));
  EXPECT_THAT(running(".local .b32 own[4]; st.local.u32 [own+16], 0;"),
              faults_with(Kind::illegal_address, "local"));
  EXPECT_THAT(running("cp.async.cg.shared.global [shared], [%data+32], 16;"),
              faults_with(Kind::illegal_address, "cp.async"));
}

TEST(Faults, MisalignedAccesses) {
  EXPECT_THAT(running("ld.global.v4.u32 {%r0, %r1, %r2, %r3}, [%data+8];"),
              faults_with(Kind::misaligned_address, "16 bytes at offset 8"));
  EXPECT_THAT(running("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%r0}, [shared+8];", block_of(32)),
              faults_with(Kind::misaligned_address, "ldmatrix"));
  EXPECT_THAT(running("cp.async.ca.shared.global [shared], [%data+4], 8;"),
              faults_with(Kind::misaligned_address, ""));
}

TEST(Faults, LaunchesBeyondTheArchsLimits) {
  EXPECT_THAT(running("", {.block = {33, 32, 1}}),
              faults_with(Kind::configuration, "1056 threads"));
  EXPECT_THAT(running("", {.grid = {1, 65536, 1}}), faults_with(Kind::configuration, "gridDim.y"));
  EXPECT_THAT(running("", {.grid = {0, 1, 1}}), faults_with(Kind::configuration, "gridDim.x"));
  EXPECT_THAT(running("", {.dynamic_shared_bytes = 49152}),
              faults_with(Kind::shared_size, "49408"));
  const Launch large{.dynamic_shared_bytes = 120000, .opted_shared_bytes = 120000};
  EXPECT_NO_THROW(running("", large, {*find_arch("sm_80")})());
  EXPECT_THAT(running("", large, {*find_arch("sm_86")}), faults_with(Kind::shared_size, "sm_86"));
}

TEST(Faults, WhatTheSimulatorLacksIsNamedWhenItRuns) {
  EXPECT_THAT(running("tcgen05.fence::before_thread_sync;"),
              faults_with(Kind::unsupported, "'tcgen05.fence::before_thread_sync'"));
  EXPECT_THAT(running("add.odd.u32 %r0, 1, 2;"), faults_with(Kind::unsupported, ".odd"));
  EXPECT_THAT(running("cp.async.bulk.commit_group;"),
              faults_with(Kind::unsupported, "it needs sm_90, and this is sm_80"));
  EXPECT_THAT(running("mov.u32 %r0, %pm0;"), faults_with(Kind::unsupported, "%pm0"));
  EXPECT_THAT(running("add.u32 %r0, [[;"), faults_with(Kind::unsupported, "cannot read line"));
  EXPECT_NO_THROW(running("bra past; tcgen05.fence::before_thread_sync; past:")());
}

}  // namespace
}  // namespace ulpgate::ptx

#include <set>

#include "harness/ptx/tests/test_matchers.h"

namespace ulpgate::ptx {
namespace {

using ::testing::Each;
using Kind = Fault::Kind;

const Launch many_blocks{.grid = {600, 1, 1}, .block = {64, 1, 1}};

/// The results of `body` under each of six seeds. None may depend on the host's threads.
std::set<Words> results_of(const std::string& body, const Launch& launch = many_blocks) {
  std::set<Words> results;
  for (std::uint64_t seed = 0; seed < 6; ++seed) {
    const auto run = [&](unsigned threads) {
      return run_snippet(body, Words(600), launch,
                         {.schedule_seed = seed, .threads = threads, .finds_races = false});
    };
    const Words first = run(1);
    EXPECT_EQ(run(3), first);
    results.insert(first);
  }
  return results;
}

TEST(Schedules, ShowADependenceOnOrder) {
  const std::string number = "mov.u32 %r0, %ctaid.x; mad.lo.u32 %r0, %r0, 64, %thread;";
  const std::string sum = "cvt.rn.f32.u32 %r1, %r0; red.global.add.f32 [%data], %r1;";
  EXPECT_GT(results_of(number + sum).size(), 1);
  EXPECT_GT(results_of(number + "st.global.u32 [%data], %r0;").size(), 1);
  EXPECT_GT(results_of(number + "st.global.u32 [%data], %r0;", block_of(256)).size(), 1);
  EXPECT_GT(results_of("ld.u32 %r0, [%data]; add.u32 %r0, %r0, 1; st.u32 [%data], %r0;").size(), 1);
}

TEST(Schedules, LeaveACorrectKernelAlone) {
  const std::set<Words> sums = results_of("red.global.add.u32 [%data], 1;");
  ASSERT_EQ(sums.size(), 1);
  EXPECT_EQ(sums.begin()->front(), 600 * 64);
  // Blocks share lines of memory, and threads read what others of their block stored.
  const std::set<Words> own = results_of(R"(
    mov.u32 %r0, %ctaid.x; mad.wide.u32 %d0, %r0, 4, %data; setp.eq.u32 %p0, %thread, 0;
    @%p0 st.global.u32 [%d0], %r0; bar.sync 0; ld.global.u32 %r1, [%d0];
    setp.ne.u32 %p1, %r0, %r1; @%p1 trap;)");
  EXPECT_EQ(own, std::set<Words>{counting(600)});
}

constexpr const char* grid_barrier = R"(
  mov.u32 %r1, %nctaid.x; setp.ne.u32 %p0, %thread, 0; @%p0 bra met; red.global.add.u32 [%data], 1;
  wait: ld.acquire.gpu.u32 %r0, [%data]; setp.lt.u32 %p1, %r0, %r1; @%p1 bra wait;
  met: bar.sync 0;)";

TEST(Schedules, ResidentBlocksMayWaitForEachOther) {
  EXPECT_EQ(results_of(grid_barrier).begin()->front(), 600);
  const Launch too_many{.grid = {217, 1, 1}, .block = {1024, 1, 1}};
  EXPECT_THAT(running(grid_barrier, too_many), faults_with(Kind::endless_loop, "same state"));
  Launch cooperative = too_many;
  cooperative.is_cooperative = true;
  EXPECT_THAT(running("", cooperative), faults_with(Kind::not_resident, "216"));
}

TEST(EndlessLoops, AreProvenWhereTheStateComesBack) {
  EXPECT_THAT(running("again: bra again;"), faults_with(Kind::endless_loop, "same state"));
  EXPECT_THAT(running("again: bar.sync 0; not.b32 %r0, %r0; bra again;", block_of(64)),
              faults_with(Kind::endless_loop, "same state"));
  EXPECT_THAT(
      running("setp.eq.u32 %p0, %thread, 40; again: @%p0 bra again; bar.sync 0;", block_of(64)),
      faults_with(Kind::endless_loop,
                  "waits at a barrier at PTX line 9; bra at PTX line 9, "
                  "block (0, 0, 0), thread (40, 0, 0)"));
}

TEST(EndlessLoops, AreToldFromLongOnesByTheLimit) {
  const std::string loop =
      "mov.u32 %r0, 0; again: add.u32 %r0, %r0, 1; setp.lt.u32 %p0, %r0, 3000000; @%p0 bra again;";
  EXPECT_NO_THROW(running(loop)());
  EXPECT_THAT(running(loop, {}, {.instruction_limit = 100000}),
              faults_with(Kind::endless_loop, "no end after 100000 instructions"));
}

TEST(EndlessLoops, AWaitForTheClockEnds) {
  EXPECT_THAT(run_snippet(R"(mov.u64 %d0, %clock64; add.u64 %d0, %d0, 1000000000;
    again: mov.u64 %d1, %clock64; setp.lt.u64 %p0, %d1, %d0; @%p0 bra again; st.u32 [%data], 1;)",
                          {0}),
              Each(1));
}

}  // namespace
}  // namespace ulpgate::ptx

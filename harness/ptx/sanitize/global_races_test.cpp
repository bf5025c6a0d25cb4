#include "harness/ptx/tests/test_matchers.h"

namespace ulpgate::ptx {
namespace {

/// Blocks of one thread. %r0 is the block's number, %r1 that plus 1, %d0 the address of its own
/// word, and %p0 is true in the first block.
auto blocks(const std::string& body, unsigned count = 4, const Options& options = {}) {
  return [=] {
    return run_snippet(R"(mov.u32 %r0, %ctaid.x; add.u32 %r1, %r0, 1; setp.eq.u32 %p0, %r0, 0;
      mad.wide.u32 %d0, %r1, 4, %data;)" +
                           body,
                       Words(count + 2), {.grid = {count, 1, 1}}, options);
  };
}

auto races(const std::string& words = "a race between blocks") {
  return faults_with(Fault::Kind::race, words);
}

TEST(GlobalRaces, BlocksMayNotShareAScratchWord) {
  const std::string body = "st.u32 [%data], %r1; ld.u32 %r2, [%data]; st.u32 [%d0], %r2;";
  for (const std::uint64_t seed : {0, 1, 2}) {
    EXPECT_THAT(blocks(body, 4, {.schedule_seed = seed}), races("the write by another block"));
  }
  EXPECT_THAT(blocks(body + "st.u32 [%data], 0;"), races());
  EXPECT_NO_THROW(blocks(body, 4, {.finds_races = false})());
}

TEST(GlobalRaces, ABlockMayNotReadWhatAnotherChanges) {
  EXPECT_THAT(blocks("ld.u32 %r2, [%d0+4]; st.u32 [%d0], %r1;"), races("read"));
  EXPECT_THAT(
      blocks("@%p0 st.u32 [%data], 7; setp.eq.u32 %p1, %r0, 599; @%p1 ld.u32 %r2, [%data];", 600),
      races("the read by block (599"));
  EXPECT_THAT(blocks("ld.u32 %r2, [%data]; add.u32 %r2, %r2, 1; st.u32 [%data], %r2;"), races());
}

TEST(GlobalRaces, SpareOwnWordsAndEqualValues) {
  EXPECT_EQ(blocks("ld.u32 %r2, [%d0]; add.u32 %r2, %r2, %r1; st.u32 [%d0], %r2;")(),
            (Words{0, 1, 2, 3, 4, 0}));
  EXPECT_NO_THROW(blocks("st.u32 [%data], 5; ld.u32 %r2, [%data];")());
}

TEST(GlobalRaces, AnAtomicSumRacesOnlyWithPlainAccesses) {
  const std::string sum = "red.add.f32 [%data], 0f3f800000;";
  EXPECT_NO_THROW(blocks(sum)());
  EXPECT_THAT(blocks("@%p0 st.u32 [%data], 0;" + sum), races("atomic sum"));
}

TEST(GlobalRaces, TheLastBlockMayReadWhatTheOthersPublished) {
  const std::string publish = "st.u32 [%d0], %r1; membar.gl;";
  const std::string count = "atom.add.u32 %r2, [%data], 1;";
  const std::string gather = "setp.eq.u32 %p1, %r2, 3; @%p1 ld.u32 %r3, [%data+4];";
  EXPECT_NO_THROW(blocks(publish + count + gather)());
  EXPECT_THAT(blocks(count + publish + gather), races());
}

}  // namespace
}  // namespace ulpgate::ptx

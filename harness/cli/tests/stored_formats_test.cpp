// Opens what released versions wrote. The samples in test_data/ are never written again.
#include "harness/cli/tests/test_history.h"

namespace ulpgate::cli {
namespace {

class Version1 : public History {
 protected:
  void SetUp() override { sh("cp -R $source/harness/cli/test_data/version_1/. ."); }
};

TEST_F(Version1, AGoldenStillStandsForItsInputs) {
  // Another compiler may move a last bit.
  const Json verified = report(
      "golden verify --ulp 1 --kernel rms_norm_fused --dtype bf16 --case normal "
      "--shape rows=2,n=16 --arch sm_80",
      0);
  ASSERT_EQ(verified["cases"].size(), 1);
  EXPECT_THAT(verified["cases"][0]["golden"]["state"], ::testing::AnyOf("same", "moved"));
}

TEST_F(Version1, AHistoryKnowsItsEntriesAndTakesMore) {
  const std::string add = "history add check.json train.log --db history.db ";
  EXPECT_EQ(report(add + "--commit first --date 2026-01-01", 0)["known"], 2);
  EXPECT_EQ(report(add + "--commit second --date 2026-01-02", 0)["added"], 2);
  const Json page = report("dashboard --db history.db --out site", 0);
  EXPECT_EQ(page["nights"], 2);
  EXPECT_EQ(page["series"], 4);
}

TEST_F(Version1, AHistoryIsReadAsItIsAndSurvivesAMigrationThatIsCutShort) {
  const std::string before = sh("cksum history.db");
  const Json whole = report("dashboard --db history.db --out site", 0);
  EXPECT_EQ(sh("cksum history.db"), before);
  // The limit on a file's size kills the writer at each of its pages in turn.
  int killed = 0;
  for (int blocks = 1; blocks < 80; blocks += 3) {
    sh("rm -f h.db*; cp history.db h.db");
    const bool is_added =
        shell("ulimit -c 0; ulimit -f " + std::to_string(blocks) +
              "; exec ulpgate history add train.log --db h.db --commit second --date 2026-01-02")
            .ending.code == 0;
    const Json after = report("dashboard --db h.db --out site", 0);
    EXPECT_EQ(after["series"], whole["series"]) << blocks;
    EXPECT_EQ(after["nights"], is_added ? 2 : 1) << blocks;
    killed += is_added ? 0 : 1;
  }
  EXPECT_GT(killed, 5);
  EXPECT_LT(killed, 27);
}

TEST_F(Version1, AJournalIsResumed) {
  // These dates give the commits the ids that the journal has.
  sh(R"(export GIT_AUTHOR_DATE=2026-01-01T00:00:00Z GIT_COMMITTER_DATE=2026-01-01T00:00:00Z
        repository r; for n in 0 1 2 3; do commit $n; done)");
  const Json found = report(
      "bisect --repo r --good c0 --bad c3 --metric exit --journal journal "
      "--run 'test $(cat n) -lt 2'",
      0);
  EXPECT_EQ(found["culprits"][0]["commit"], id("c2"));
  EXPECT_EQ(found["runs"].get<int>() - found["new_runs"].get<int>(), 2);
}

using Version2 = History;

TEST_F(Version2, AHistoryKnowsItsEntriesAndWhatWasAccepted) {
  sh("cp -R $source/harness/cli/test_data/version_2/. .");
  const std::string add = "history add tests.xml train.log --db history.db --machine runner ";
  EXPECT_EQ(report(add + "--commit first --date 2026-01-01", 0)["known"], 2);
  EXPECT_EQ(report(add + "--commit second --date 2026-01-02", 0)["added"], 2);
  const Json gate = report("history gate --db history.db", 0);
  EXPECT_EQ(gate["series"], 4);
  ASSERT_EQ(gate["alerts"].size(), 1);
  EXPECT_EQ(gate["alerts"][0]["state"], "accepted");
  EXPECT_EQ(gate["alerts"][0]["reason"], "known");
}

}  // namespace
}  // namespace ulpgate::cli

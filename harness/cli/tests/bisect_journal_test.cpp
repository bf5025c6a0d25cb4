#include "harness/cli/tests/test_history.h"

namespace ulpgate::cli {
namespace {

using ::testing::HasSubstr;

class BisectJournal : public History {
 protected:
  void SetUp() override { make_line(30); }

  /// Each run adds a line to `ran` as it ends.
  void write_run(const std::string& first) {
    write_atomically(folder.path() / "run", "top=" + shell_quoted(folder.path().string()) + "\n" +
                                                first +
                                                "\ncat n >>\"$top/ran\"; test $(cat n) -lt 11");
  }

  const std::string command =
      "bisect --repo r --good c0 --bad main --metric exit --journal journal --run \"sh $PWD/run\" ";
};

TEST_F(BisectJournal, GoesOnAfterMaxRunsAndRepeatsNothing) {
  write_run("");
  const Json stopped = report(command + "--max-runs 4", 3);
  EXPECT_EQ(stopped["verdict"], "inconclusive");
  EXPECT_EQ(stopped["runs"], 4);
  EXPECT_THAT(stopped["candidates"], ::testing::Contains(id("c11")));
  EXPECT_LE(stopped["candidates"].size(), 8);
  const Finished resumed = shell("ulpgate " + command);
  EXPECT_THAT(resumed.err, ::testing::ContainsRegex(
                               "^run 5, exit: [78] candidates left, about [0-9] runs more"));
  const Json again = report(command, 0);
  EXPECT_EQ(again["new_runs"], 0);
  EXPECT_EQ(again["runs"].dump(), sh("wc -l <ran"));
  EXPECT_EQ(report(command + "--fresh", 0)["new_runs"], again["runs"]);
}

TEST_F(BisectJournal, AKillAtAnyMomentLosesNoFinishedRun) {
  write_run("sleep 0.03");
  sh("for moment in $(awk 'BEGIN { srand(1); for (i = 0; i < 25; i++) print rand() * 0.2 }'); do "
     "ulpgate " +
     command + "& sleep $moment; kill -9 $! || true; wait $! || true; done");
  const Json found = report(command, 0);
  EXPECT_EQ(found["culprits"][0]["commit"], id("c11"));
  EXPECT_EQ(found["runs"].dump(), sh("wc -l <ran"));
  EXPECT_LE(found["runs"], 10);
  EXPECT_EQ(sh("git -C r fsck; git -C r worktree list | wc -l"), "1");
}

TEST_F(BisectJournal, CtrlCStopsTheRunAndASecondBisectionIsRefused) {
  write_run(
      "if [ $(cat n) = 15 -a ! -s $top/stuck ]; then echo $$ >$top/stuck; exec sleep 100; fi");
  const std::string out = sh("ulpgate " + command +
                             "--json >first & until [ -s stuck ]; do sleep 0.05; done\n"
                             "ulpgate " +
                             command +
                             "2>&1 || echo status $?; kill -INT $!; wait $! || echo status $?\n"
                             "kill -0 $(cat stuck) || echo ended");
  EXPECT_THAT(out, HasSubstr("another bisection is using the journal"));
  EXPECT_THAT(out, HasSubstr("status 2\nstatus 3\nended"));
  EXPECT_EQ(Json::parse(sh("cat first"))["runs"], 2);
  EXPECT_EQ(report(command, 0)["culprits"][0]["commit"], id("c11"));
}

TEST_F(BisectJournal, ATimeOutEndsAllThatTheRunStarted) {
  write_run(
      "if [ $(cat n) = 15 ]; then trap '' TERM; sleep 100 & echo $! >$top/ids\n"
      "setsid sleep 100 & echo $! >>$top/ids; wait; fi");
  EXPECT_EQ(report(command + "--timeout 2", 0)["culprits"][0]["commit"], id("c11"));
  EXPECT_EQ(sh("for id in $(cat ids); do kill -0 $id || echo ended; done"), "ended\nended");
}

TEST_F(BisectJournal, JobsRunSideBySideUnlessTheyAreTimed) {
  // Each end waits for the other.
  write_run("touch $top/at$(cat n); until [ -e $top/at0 -a -e $top/at30 ]; do sleep 0.02; done");
  EXPECT_EQ(report(command + "--jobs 3 --timeout 60", 0)["culprits"][0]["commit"], id("c11"));
  write_atomically(folder.path() / "timed",
                   R"(mkdir "$1/busy" || touch "$1/overlapped"; sleep 0.05; rmdir "$1/busy"
      for s in 1 2 3 4 5; do echo step $s loss 2.$s time $(($(cat n) < 11 ? 100 : 150)) ms; done)");
  EXPECT_EQ(
      culprit("--repo r --good c0 --bad main --jobs 3 --run \"sh $PWD/timed $PWD\"")["commit"],
      id("c11"));
  EXPECT_FALSE(std::filesystem::exists(folder.path() / "overlapped"));
}

TEST_F(BisectJournal, ANewerOrDamagedOrForeignOneIsRefusedAndKept) {
  write_run("");
  static_cast<void>(report(command, 0));
  expect_refusal(command + "--build true", {"other ends or commands", "--fresh"});
  sh("echo '{' >journal/runs/0002/result.json");
  expect_refusal(command, {"0002/result.json is damaged"});
  const std::string newer =
      sh(R"(cd journal; sed -i 's/"version": 1/"version": 2/' journal.json; cat journal.json)");
  expect_refusal(command + "--fresh", {"journal.json has format version 2"});
  EXPECT_EQ(sh("cat journal/journal.json"), newer);
}

}  // namespace
}  // namespace ulpgate::cli

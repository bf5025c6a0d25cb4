#include "harness/cli/tests/test_history.h"

namespace ulpgate::cli {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

class Nightly : public History {
 protected:
  void SetUp() override {
    write_atomically(folder.path() / "log",
                     R"(for s in 1 2 3 4 5; do echo step $s loss $2 time $1 ms; done)");
  }
};

TEST_F(Nightly, FindsAShiftWhoseCommandFindsItsCommit) {
  make_line(24);
  sh(R"(for day in 1 2 3 4 5 6 7 8; do
          ms=100; [ $day != 2 ] || ms=300; [ $day -lt 6 ] || ms=120; sh log $ms 2.5 >train.log
          for twice in 1 2; do (cd r; ulpgate history add ../train.log --db ../h.db --commit c$((3 * day)) --date 2026-01-0$day \
            --run "sh $PWD/../log \$((\$(cat n) < 17 ? 100 : 120)) 2.5"); done
        done)");
  const Json page = report("dashboard --db h.db --out site", 0);
  EXPECT_EQ(page["nights"], 8);
  ASSERT_EQ(page["changes"].size(), 1);
  EXPECT_EQ(page["changes"][0]["from"], id("c15"));
  EXPECT_EQ(page["changes"][0]["to"], id("c18"));
  EXPECT_THAT(sh("cd r; " + page["changes"][0]["bisect"].get<std::string>()),
              HasSubstr("Change 17\n"));
  const std::string before = sh("cksum h.db");
  EXPECT_EQ(
      report("history add train.log --db h.db --date 2026-01-08 --commit " + id("c24"), 0)["added"],
      0);
  EXPECT_EQ(sh("cksum h.db"), before);
}

TEST_F(Nightly, ASlowdownAndAnAbsenceStayInTheNews) {
  for (int day = 1; day <= 14; ++day) {
    sh("sh log " + std::string(day > 8 ? "200" : "100") +
       " 2.5 >a.log; sh log 100 2.5 >b.log; ulpgate history add a.log " +
       (day > 11 ? "" : "b.log") + " --db h.db --commit c --date 2026-01-" +
       std::to_string(10 + day));
    EXPECT_EQ(report("dashboard --db h.db --out site", 0)["verdict"] == "pass", day <= 8) << day;
  }
  EXPECT_THAT(sh("cat site/index.html"),
              ::testing::AllOf(HasSubstr("<b>+100%</b>"), HasSubstr("<b>Did not run</b>")));
}

TEST_F(Nightly, LogsOfOneNameAnEmptyLogAndAMissingShardAreEachKept) {
  sh(R"(mkdir x y; sh log 100 2.5 >x/train.log; sh log 300 2.5 >y/train.log; : >dead.log
        ulpgate check --kernel rms_norm_fused --dtype bf16 --case normal,odd --shard 1/2 --json >1.json
        ulpgate history add x/train.log y/train.log dead.log 1.json --db h.db --commit c --run 'MY_TOKEN=opensesame go')");
  EXPECT_EQ(report("dashboard --db h.db --out site", 0)["verdict"], "inconclusive");
  for (const char* words : {"x/train", "y/train", "the file is empty", "of 2, there is only 1"}) {
    EXPECT_THAT(sh("cat site/index.html"), HasSubstr(words));
  }
  sh("! grep -r opensesame h.db site");
}

TEST_F(Nightly, JobsThatAddOneNameFromTheirOwnFoldersKeepTheirSeries) {
  sh(R"(mkdir x y; sh log 100 2.5 >x/train.log; sh log 300 2.5 >y/train.log
        for day in 1 2 3; do for job in x y; do
          (cd $job; ulpgate history add train.log --db ../h.db --commit c$day --date 2026-01-0$day)
        done; done)");
  const Json gate = report("history gate --db h.db", 0);
  EXPECT_EQ(gate["series"], 6);
  EXPECT_EQ(gate["alerts"].size(), 0);
}

TEST_F(Nightly, AShortLogIsInconclusiveAndValidationIsFollowed) {
  sh(R"(for day in 1 2; do (sh log 100 2.5; echo step 5 val_loss $((3 * day)).5) >a.log; sh log 100 2.5 | head -$((7 - 2 * day)) >b.log
          ulpgate history add a.log b.log --db h.db --commit c --date 2026-01-0$day; done
        ulpgate dashboard --db h.db --out site)");
  EXPECT_THAT(sh("cat site/index.html"), HasSubstr("it stops at step 3, and usually runs to 5"));
  EXPECT_THAT(report("dashboard --db h.db --out site", 0)["news"].dump(),
              HasSubstr("a, on validation"));
}

TEST_F(Nightly, OneCommitIsOneAlertThatGatesUntilItIsAcceptedAndGetsItsCulprit) {
  make_line(24);
  sh(R"(cd r; git remote add origin https://me:opensesame@example.org/team/r.git
        for day in 1 2 3 4 5 6 7 8; do for job in a b; do
          sh ../log $((day < 8 ? 100 : 120)) 2.5 >$job.log
          ulpgate history add $job.log --db ../h.db --commit c$((3 * day)) --date 2026-01-0$day \
            --run "sh $PWD/../log \$((\$(cat n) < 23 ? 100 : 120)) 2.5"
        done; done)");
  const Json open = report("history gate --db h.db", 1);
  ASSERT_EQ(open["alerts"].size(), 1);
  EXPECT_NEAR(open["alerts"][0]["change"].get<double>(), 0.2, 1e-9);
  EXPECT_EQ(open["news"].size(), 2);
  const std::string alert = open["news"][1]["id"];
  sh("cd r; ulpgate history bisect --db ../h.db --max-runs 2");
  EXPECT_EQ(report("history gate --db h.db", 1)["alerts"][0]["culprit"], nullptr);
  sh("cd r; ulpgate history bisect --db ../h.db; ulpgate dashboard --db ../h.db --out ../site");
  EXPECT_THAT(sh("cat site/index.html"),
              ::testing::AllOf(HasSubstr("https://example.org/team/r/commit/" + id("c23")),
                               HasSubstr("/compare/" + id("c21") + "..." + id("c24")),
                               Not(HasSubstr("opensesame"))));
  expect_refusal("history ack 12345678 --db h.db --reason x", {"no alert '12345678'"});
  expect_refusal("history ack " + alert + " --db h.db", {"--reason"});
  static_cast<void>(report("history ack " + alert + " --db h.db --reason 'worth it'", 0));
  sh("for day in 10 11 12 13; do ulpgate history add r/a.log r/b.log --db h.db --commit d --date "
     "2026-01-$day; done");
  EXPECT_EQ(report("history gate --db h.db", 0)["alerts"][0]["reason"], "worth it");
}

TEST_F(Nightly, BranchesAndMachinesAreApartAndAPullRequestMeetsItsBase) {
  sh(R"(add() { sh log $1 2.5 >a.log; ulpgate history add a.log --db h.db --commit c$day --date 2026-01-$day $2; }
        for day in $(seq 10 25); do
          if [ $day -lt 18 ]; then add 100 --machine=old; else add 150 '--machine=new --branch=main'; fi
          add $((day < 20 ? 300 : 400)) --branch=next
        done)");
  EXPECT_EQ(report("history gate --db h.db", 0)["alerts"].size(), 0);
  EXPECT_EQ(report("history gate --db h.db --branch next", 1)["alerts"].size(), 1);
  expect_refusal("history gate --db h.db --branch other", {"'other'", "main, next"});
  const std::string before = sh("cksum h.db; sh log 150 2.5 >a.log");
  const std::string compare = "history compare a.log --db h.db --commit p --markdown m --machine ";
  EXPECT_EQ(report(compare + "new", 0)["alerts"].size(), 0);
  EXPECT_EQ(report(compare + "third", 3)["alerts"].size(), 0);
  EXPECT_EQ(report(compare + "old", 1)["alerts"].size(), 1);
  EXPECT_THAT(sh("cat m"), HasSubstr("100 ms to 150 ms (+50"));
  EXPECT_EQ(sh("cksum h.db"), before);
}

TEST_F(Nightly, FollowsJunitAndAnyLoggedNumber) {
  sh(R"(for day in 1 2 3 4 5 6 7 8; do
          [ $day -lt 8 ] || fault='<failure message="1 &lt; 2"/>'
          echo "<testsuites><testsuite><testcase classname='m' name='t'>$fault</testcase><testcase name='u'><skipped/></testcase></testsuite></testsuites>" >unit.xml
          echo accuracy 0.$((day < 7 ? 91 : 80)) >eval.log; facts="--db h.db --commit c$day --date 2026-01-0$day"
          ulpgate history add unit.xml $facts; ulpgate history add eval.log --series accuracy --higher-is-better $facts
        done)");
  const Json alerts = report("history gate --db h.db", 1)["alerts"];
  ASSERT_EQ(alerts.size(), 2);
  EXPECT_EQ(alerts[0]["title"], "Fails unit: m.t · test");
  EXPECT_NEAR(alerts[1]["change"].get<double>(), 80.0 / 91 - 1, 1e-9);
}

TEST_F(Nightly, NoAckSkipOrAbsenceHidesATest) {
  const auto add = [&](const std::string& a, const std::string& b, const std::string& facts) {
    write_atomically(folder.path() / "unit.xml", "<testsuite><testcase name='a'>" + a +
                                                     "</testcase><testcase name='b'>" + b +
                                                     "</testcase></testsuite>");
    sh("ulpgate history add unit.xml --db h.db --run pytest " + facts);
  };
  add("", "", "--commit c1 --date 2026-01-01");
  sh("sed s/name=.b./name=\\'a\\'/ unit.xml >part.xml");
  const std::string compare = "history compare part.xml --name unit --commit p --db h.db";
  EXPECT_EQ(report(compare, 3)["alerts"][0]["kind"], "missing");
  static_cast<void>(report(compare + " --partial", 0));
  add("<failure/>", "", "--commit c2 --date 2026-01-02");
  const Json first = report("history gate --db h.db", 1)["alerts"][0];
  EXPECT_NE(first["bisect"], nullptr);
  EXPECT_EQ(report("history ack --db h.db --reason known " + first["id"].get<std::string>(),
                   0)["verdict"],
            "pass");
  add("<failure/>", "<error/>", "--commit c3 --date 2026-01-02T12:00");
  static_cast<void>(report("history gate --db h.db", 1));
  add("<failure/>", "<skipped/>", "--commit c4 --date 2026-01-03");
  EXPECT_EQ(report("history gate --db h.db", 1)["alerts"][0]["bisect"], nullptr);
}

TEST_F(Nightly, ALogKeepsItsSeriesWhenAnotherOfItsNameComes) {
  sh(R"(mkdir x y; sh log 100 2.5 >x/a.log; ulpgate history add x/a.log --db h.db --commit c --date 2026-01-01
        sh log 200 2.5 >x/a.log; sh log 70 2.5 >y/a.log; ulpgate history add x/a.log y/a.log --db h.db --commit d --date 2026-01-02)");
  EXPECT_EQ(report("history gate --db h.db", 1)["alerts"].size(), 1);
}

TEST_F(Nightly, WritersAtOnceKillsAndAFullDiskLoseNothing) {
  sh(R"(sh log 100 2.5 >a.log; add() { ulpgate history add a.log --db h.db --commit c --date "$@"; }
        for day in 1 2 3 4 5 6 7 8; do add 2026-01-0$day & ids="$ids $!"; done; for id in $ids; do wait $id; done
        for moment in $(awk 'BEGIN { srand(1); for (i = 0; i < 30; i++) print rand() * 0.04 }'); do
          ulpgate history add a.log --db h.db --commit $moment --date 2026-01-08 & sleep $moment; kill -9 $! || true; wait $! || true
        done)");
  const Finished full = shell(
      "trap '' XFSZ; ulimit -f 200; ulpgate history add a.log --db h.db --commit d --name $(printf "
      "%0100000d 0)");
  EXPECT_EQ(full.ending.code, 2);
  EXPECT_THAT(full.err, HasSubstr("h.db"));
  EXPECT_EQ(report("dashboard --db h.db --out site", 0)["nights"], 8);
}

TEST_F(Nightly, RefusesWhatItCannotReadAndLeavesItAlone) {
  // The format's version lies at byte 63.
  const std::string sums = sh(
      R"(sh log 100 2.5 >a.log; ulpgate history add a.log --db new.db --commit c >&2; head -c 5000 new.db >cut.db
      printf '\003' | dd of=new.db bs=1 seek=63 conv=notrunc; ulpgate check --op none --json >error.json || true; cksum *.db)");
  for (const auto& [arguments, words] : std::vector<std::pair<std::string, std::string>>{
           {"history add a.log --commit c --db new.db", "new.db has format version 3"},
           {"history add a.log --commit c --db cut.db", "cut.db is damaged"},
           {"history add a.log --commit c --db log", "log is damaged"},
           {"history add error.json --commit c --db h.db", "error.json"},
           {"history add a.log --db h.db", "--commit"},
           {"history add a.log --commit c --db h.db --date yesterday", "not a date"},
           {"dashboard --out site --db cut.db", "cut.db is damaged"},
           {"dashboard --out site --db h.db", "h.db"}}) {
    expect_refusal(arguments, {words});
  }
  EXPECT_EQ(sh("cksum *.db"), sums);
}

}  // namespace
}  // namespace ulpgate::cli

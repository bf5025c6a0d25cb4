// Runs that are ended early, or narrowed, and any logged number as the metric.
#include "harness/base/strings.h"
#include "harness/cli/tests/test_history.h"

namespace ulpgate::cli {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

class BisectEarly : public History {
 protected:
  void SetUp() override { make_line(8); }

  /// `step` prints step $s of the commit $n. Only the ends, the culprit c5 and its parent get
  /// beyond step 60: any other run waits there until it is ended.
  std::string training(const std::string& step) {
    write_atomically(folder.path() / "train", "n=$(cat n); for s in $(seq 1 100); do " + step + R"(
      case $n/$s in [1237]/60) sleep 600;; esac; done)");
    return "--repo r --good c0 --timeout 120 --run \"sh $PWD/train $PWD\" ";
  }
};

TEST_F(BisectEarly, EndsProbesOnceTheLossOrTheTimeIsClear) {
  for (const std::string& step :
       {std::string("echo step $s loss $(((n < 5 ? 2 : 3) * (200 - s))).5"),
        std::string("echo step $s loss 2.$s time $((n < 5 ? 100 : 130)) ms")}) {
    const Json found = report("bisect --fresh " + training(step), 0);
    EXPECT_EQ(found["culprits"][0]["commit"], id("c5"));
    EXPECT_THAT(found["measurements"].dump(), Not(HasSubstr("timed out")));
  }
}

TEST_F(BisectEarly, ReadsALogFileAsItGrows) {
  const std::string arguments =
      training("echo step $s loss $(((n < 5 ? 2 : 3) * (200 - s))).5 >>$log");
  const Json found = report(
      "bisect --log out.txt --build true " + replaced(arguments, "\"sh", "\"log=out.txt sh"), 0);
  EXPECT_EQ(found["culprits"][0]["commit"], id("c5"));
  EXPECT_THAT(found["measurements"].dump(), Not(HasSubstr("timed out")));
}

TEST_F(BisectEarly, ANanFollowedByAHangIsANan) {
  const std::string step =
      "[ $n -lt 5 -o $s -lt 31 ] || { seq -f 'step %g loss nan' 31 $last; sleep 600; }; echo step "
      "$s loss 2.$s";
  const Json ended = culprit(training("last=60; " + step));
  EXPECT_EQ(ended["commit"], id("c5"));
  EXPECT_EQ(ended["metric"], "loss");
  EXPECT_EQ(ended["first_step"], 31);
  static_cast<void>(training("last=31; " + step));
  EXPECT_EQ(
      culprit(
          "--repo r --good c4 --bad c5 --full-runs --timeout 1 --run \"sh $PWD/train\"")["metric"],
      "loss");
}

TEST_F(BisectEarly, TellsTheCommandWhichBenchmarksRegressed) {
  write_atomically(folder.path() / "bench",
                   R"(rows=$(printf 'a\nb(1)\nc\n' | grep -E "${ULPGATE_BENCHMARK_FILTER:-.}")
    echo $rows >>$1/ran; echo '{"context": {}, "benchmarks": ['; for row in $rows; do
      ns=100; [ $row != 'b(1)' -o $(cat n) -lt 5 ] || ns=150
      echo "$comma"'{"name": "'$row'", "iterations": 9, "real_time": '$ns', "cpu_time": '$ns', "time_unit": "ns"}'; comma=,
    done; echo ']}')");
  EXPECT_EQ(culprit("--repo r --good c0 --run \"sh $PWD/bench $PWD\"")["commit"], id("c5"));
  EXPECT_EQ(sh("head -1 ran; tail -1 ran"), "a b(1) c\nb(1)");
}

TEST_F(BisectEarly, BisectsAnyNumberInEitherDirection) {
  const std::string run =
      "--repo r --good c0 --run 'n=$(cat n); echo peak memory: $((n < 3 ? 900 : 1200))MB; "
      "echo val acc 0.$((n < 6 ? 91 : 85))' --series ";
  const Json memory = culprit(run + "'peak memory' --lower-is-better");
  EXPECT_EQ(memory["commit"], id("c3"));
  EXPECT_EQ(memory["direction"], "higher");
  EXPECT_NEAR(memory["change"].get<double>(), 1.0 / 3, 1e-9);
  EXPECT_EQ(culprit(run + "acc --higher-is-better")["commit"], id("c6"));
  EXPECT_EQ(report("bisect " + run + "acc --lower-is-better", 3)["verdict"], "no_regression");
  expect_refusal("bisect " + run + "bleu --higher-is-better", {"no bleu"});
}

TEST_F(BisectEarly, ThePageHasTheCurvesAndKeepsNamesAsText) {
  sh("cd r; git reset -q --hard c4; git tag -d c5; commit 5 '<script>x</script>'");
  const Finished finished = shell("ulpgate bisect --html page.html " +
                                  training("echo step $s loss $(((n < 5 ? 2 : 3) * (200 - s))).5"));
  EXPECT_THAT(finished.err, HasSubstr("The ends differ in loss: 49.9% higher (209.5 to 314)"));
  EXPECT_THAT(finished.out, HasSubstr("--confirm\n"));
  EXPECT_THAT(sh("cat page.html"),
              ::testing::AllOf(HasSubstr("<polyline class=\"culprit\""),
                               HasSubstr("&#60;script&#62;x"), Not(HasSubstr("<script"))));
}

}  // namespace
}  // namespace ulpgate::cli

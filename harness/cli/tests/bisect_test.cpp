#include "harness/cli/tests/test_history.h"

namespace ulpgate::cli {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

class Bisect : public History {
 protected:
  const std::string ends = "--repo r --good c0 --bad main ";
  const std::string by_exit = ends + "--metric exit ";

  /// `sh $PWD/train` prints a log. `settings` may change $gap, $ms and $backend by the commit's $n.
  std::string training(const std::string& settings) {
    write_atomically(folder.path() / "train",
                     "n=$(cat n) gap=0 ms=100 backend=flash\n" + settings + R"(
      echo "using attention backend $backend"
      awk -v gap=$gap -v ms=$ms 'BEGIN { for (s = 1; s <= 30; s++)
        printf "step %d loss %.6f time %.1f ms\n", s, 2 + 4 / s + gap * s, ms }')");
    return "--run \"sh $PWD/train\" ";
  }
};

TEST_F(Bisect, NamesADivergenceAndASlowdownAndQuotesTheLog) {
  make_line(40);
  const std::string arguments =
      "bisect " + ends +
      training(
          "[ $n -ge 5 ] && gap=0.000001; [ $n -ge 12 ] && ms=130 backend=math\n"
          "[ $n -ge 31 ] && gap=0.01");
  const Json found = report(arguments + "--markdown report.md", 0);
  ASSERT_EQ(found["culprits"].size(), 2);
  const Json& slow = found["culprits"][1];
  EXPECT_EQ(found["culprits"][0]["commit"], id("c31"));
  EXPECT_EQ(found["culprits"][0]["metric"], "loss");
  EXPECT_EQ(slow["commit"], id("c12"));
  EXPECT_EQ(slow["metric"], "time");
  EXPECT_GE(slow["confidence"], 0.99);
  EXPECT_NEAR(slow["effect"].get<double>(), 1.3, 0.001);
  EXPECT_EQ(slow["files"], Json::array({"n"}));
  EXPECT_EQ(slow["changes"][0]["after"], "using attention backend math");
  EXPECT_THAT(sh("cat report.md"), HasSubstr("```diff\n- using attention backend flash\n+ using"));
  EXPECT_THAT(shell("ulpgate " + arguments).out,
              HasSubstr("Change 12\n  effect      it takes 1.300 times"));
}

TEST_F(Bisect, ReadsALogThatTheRunWrites) {
  make_line(12);
  static_cast<void>(training("[ $n -ge 7 ] && gap=0.01"));
  EXPECT_EQ(
      culprit(ends +
              "--metric loss --log out/l --run \"mkdir -p out; sh $PWD/train >>out/l\"")["commit"],
      id("c7"));
  expect_refusal("bisect " + ends + "--metric loss --log out/l --run true",
                 {"did not write out/l"});
}

TEST_F(Bisect, OneLineWithTheFinalLossIsEnough) {
  make_line(12);
  EXPECT_EQ(culprit(ends + "--run 'echo final loss: 2.$(($(cat n) < 7 ? 1 : 6))'")["commit"],
            id("c7"));
}

TEST_F(Bisect, LeavesTheUsersCheckoutAlone) {
  make_line(12);
  const std::string state =
      "cd r; git status --porcelain; cat n .git/HEAD .git/BISECT_LOG .git/config; "
      "git for-each-ref; git worktree list; git ls-files --stage; git stash list";
  sh(R"(cd r; git bisect start c12 c0; git sparse-checkout set --no-cone /n; echo staged >n; git add n
        echo dirty >n; printf '#!/bin/sh\ntouch %s/hooked\n' "$PWD" >.git/hooks/post-checkout
        chmod +x .git/hooks/post-checkout)");
  const std::string before = sh(state);
  // As if from a hook, where these name the user's own checkout.
  const std::string out = sh(
      "GIT_DIR=$PWD/r/.git GIT_INDEX_FILE=$PWD/r/.git/index ulpgate bisect " + by_exit +
      "--run 'touch x; git add x; test $(git rev-parse HEAD) = $ULPGATE_COMMIT -a $(cat n) -lt 4'");
  EXPECT_THAT(out, HasSubstr("exit   " + id("c4").substr(0, 12)));
  EXPECT_EQ(sh(state), before);
  EXPECT_EQ(sh("ls cache/worktrees"), "");
}

TEST_F(Bisect, FollowsMergesOrTheFirstParent) {
  sh(R"(repository r; commit 0; commit 1; git switch -qc side
        for n in 1 2 3 4; do touch side$n; git add -A; git commit -qm "Side $n"; git tag s$n; done
        git switch -q main; commit 2; commit 3; git merge -q side -m Merge; git tag merge; commit 4)");
  EXPECT_EQ(culprit(by_exit + "--run 'test ! -e side2'")["commit"], id("s2"));
  EXPECT_EQ(culprit(by_exit + "--first-parent --run 'test ! -e side2'")["commit"], id("merge"));
  EXPECT_EQ(culprit(by_exit + "--run 'test ! -e side1 -o $(cat n) -lt 2'")["commit"], id("merge"));
}

TEST_F(Bisect, DoesNotBlameTheFirstCommitForWhatItsBaseHad) {
  make_line(8);
  sh("cd r; git switch -qc release c3; touch fix; commit 99");
  const std::string branch = "--repo r --good release --bad main --metric exit ";
  EXPECT_EQ(culprit(branch + "--run 'test -e fix -o $(cat n) -lt 4'")["commit"], id("c4"));
  const Json result = report("bisect " + branch + "--run 'test -e fix'", 3);
  EXPECT_EQ(result["culprits"].size(), 0);
  EXPECT_THAT(result["notes"].dump(), HasSubstr(id("c3").substr(0, 12) + " already behaves"));
}

TEST_F(Bisect, APathFilterSavesRunsAndDoesNotMislead) {
  sh("repository r; mkdir src; for n in $(seq 0 64); do [ $((n % 16)) != 5 ] || echo $n >src/k; "
     "commit $n; done");
  const Json found = report("bisect " + by_exit + "--path ./src/ --run 'test $(cat n) -lt 21'", 0);
  EXPECT_EQ(found["culprits"][0]["commit"], id("c21"));
  EXPECT_LE(found["runs"], 8);
  EXPECT_EQ(culprit(by_exit + "--path src --run 'test $(cat n) -lt 18'")["commit"], id("c18"));
  expect_refusal("bisect " + by_exit + "--path docs --run true", {"no commit", "docs"});
}

TEST_F(Bisect, FindsTheFixWhenTheGoodEndIsNewer) {
  make_line(20);
  const std::string reversed = "--repo r --good main --bad c0 ";
  EXPECT_EQ(culprit(reversed + "--metric exit --run 'test $(cat n) -ge 13'")["commit"], id("c13"));
  EXPECT_EQ(culprit(reversed + training("[ $n -lt 6 ] && ms=150"))["commit"], id("c6"));
}

TEST_F(Bisect, NamesNoCommitWhenTheEndsAreAlike) {
  make_line(10);
  for (const std::string& arguments :
       {by_exit + "--run true", by_exit + "--run false", ends + training(""),
        by_exit + "--run 'test $(cat n) -gt 3'"}) {
    const Json result = report("bisect " + arguments, 3);
    EXPECT_EQ(result["verdict"], "no_regression") << arguments;
    EXPECT_EQ(result["culprits"].size(), 0);
  }
  // Once the set-up is mended, the same command does not trust those runs.
  const std::string arguments =
      ends +
      training("echo 'Traceback (most recent call last):'; echo 'OSError: no data'; exit 1") +
      "--build true";
  EXPECT_THAT(report("bisect " + arguments, 3)["notes"].dump(), HasSubstr("broken set-up"));
  static_cast<void>(training("[ $n -ge 4 ] && kill -SEGV $$"));
  EXPECT_EQ(culprit(arguments)["metric"], "crash");
}

TEST_F(Bisect, SkipsWhatCannotBeTestedAndListsWhatThatHides) {
  make_line(16);
  const std::string skips =
      by_exit +
      "--build 'test $(cat n) != 8' --skip-exit 2,3 --timeout 2 --run 'n=$(cat n); "
      "case $n in 7) exit 125;; 9) exit 3;; 10) sleep 100;; esac; test $n -lt ";
  EXPECT_EQ(culprit(skips + "13 || kill -KILL $$'")["commit"], id("c13"));
  const Json hidden = report("bisect " + skips + "9'", 3);
  EXPECT_EQ(hidden["verdict"], "ambiguous");
  EXPECT_EQ(hidden["candidates"],
            Json::array({id("c7"), id("c8"), id("c9"), id("c10"), id("c11")}));
}

TEST_F(Bisect, APatchUncoversACulpritInABrokenStretch) {
  sh(R"(repository r; for n in $(seq 0 12); do
          if [ $n -ge 3 ] && [ $n -lt 10 ]; then echo false >make; else echo true >make; fi; commit $n
        done; git diff c9 c10 -- make >../fix.patch
        git switch -qc mend c3; echo true >make; git commit -qam Mend; git switch -q main)");
  const std::string arguments = by_exit + "--build 'sh make' --run 'test $(cat n) -lt 6' ";
  EXPECT_EQ(report("bisect " + arguments, 3)["verdict"], "ambiguous");
  EXPECT_EQ(culprit(arguments + "--patch fix.patch")["commit"], id("c6"));
  EXPECT_EQ(culprit(arguments + "--patch mend")["commit"], id("c6"));
  expect_refusal("bisect " + arguments + "--patch r/n", {"r/n is not a patch"});
}

TEST_F(Bisect, GoesOnInsideNestedSubmodules) {
  sh(R"(git config --global protocol.file.allow always
        (repository deep; for n in $(seq 0 9); do commit $n; done)
        (repository lib; git submodule -q add ../deep "de ep"; git -C "de ep" checkout -q c0
         for n in $(seq 0 9); do [ $n != 6 ] || git -C "de ep" checkout -q c9; commit $n; done)
        repository r; git submodule -q add ../lib lib; git -C lib checkout -q c0
        for n in $(seq 0 8); do [ $n != 5 ] || git -C lib checkout -q c9; commit $n; done
        git submodule -q update --init --recursive; cd ..; git clone -q r plain)");
  const std::string deep = "--run 'test $(cat \"lib/de ep/n\") -lt 3'";
  // This clone has no copy of the submodules.
  EXPECT_EQ(culprit("--repo plain --good c0 --bad main --metric exit " + deep)["commit"],
            sh("git -C deep rev-parse c3"));
  sh("mv lib lib.gone; mv deep deep.gone");
  for (int invocation = 0; invocation < 2; ++invocation) {
    const Json inner = culprit(by_exit + deep);
    EXPECT_EQ(inner["commit"], sh("git -C deep.gone rev-parse c3"));
    EXPECT_EQ(inner["submodule"], "lib/de ep");
    EXPECT_EQ(inner["superproject"], id("c5"));
  }
  EXPECT_EQ(culprit(by_exit + "--run 'test $(cat n) -lt 5'")["commit"], id("c5"));
  EXPECT_EQ(sh("cd r; git status --porcelain; git -C lib worktree list | wc -l"), "1");
}

TEST_F(Bisect, ProbesThatAreLostInsideASubmoduleAreAnErrorAndItGoesOnLater) {
  sh(R"(git config --global protocol.file.allow always
        (repository lib; for n in 0 1 2 3; do commit $n; done)
        repository r; git submodule -q add ../lib lib; git -C lib checkout -q c0; commit 0
        git -C lib checkout -q c3; commit 1; touch ../unsteady)");
  // Between the submodule's ends, the run takes its own probe with it.
  const std::string run =
      R"(--run "case \$(cat lib/n) in 1|2) [ ! -e $PWD/unsteady ] || kill -9 \$PPID;; esac; test \$(cat lib/n) -lt 2")";
  expect_refusal("bisect " + by_exit + run, {"ended with no result"});
  sh("rm unsteady");
  EXPECT_EQ(culprit(by_exit + run)["commit"], sh("git -C lib rev-parse c2"));
}

TEST_F(Bisect, ChecksOutLfsContent) {
  if (!find_program("git-lfs")) {
    GTEST_SKIP() << "git-lfs is not installed";
  }
  sh(R"(repository r; git lfs install --local; git lfs track n; for n in $(seq 0 8); do commit $n; done
        git show c3:n | grep -q oid; git lfs install --local --skip-smudge)");
  EXPECT_EQ(culprit(by_exit + "--run 'test $(cat n) -lt 5'")["commit"], id("c5"));
}

TEST_F(Bisect, StartsEachCommitCleanUnlessAskedNotTo) {
  make_line(16);
  const std::string arguments =
      by_exit +
      "--build \"ls stale* >>$PWD/seen; touch stale\\$(cat n)\" --run 'test $(cat n) -lt 5' ";
  static_cast<void>(culprit(arguments));
  EXPECT_EQ(sh("grep -c -e stale8 -e stale16 seen || true"), "0");
  static_cast<void>(culprit(arguments + "--incremental --fresh"));
  EXPECT_NE(sh("grep -c -e stale8 -e stale16 seen || true"), "0");
}

TEST_F(Bisect, NamesSubjectsAndValuesStayText) {
  const std::string trap = "$(touch${IFS}" + (folder.path() / "ran").string() + ")";
  sh("repository r; commit 0; commit 1 " + shell_quoted("<b>|@all `x` " + trap) +
     "; commit 2; git branch " + shell_quoted(trap));
  EXPECT_THAT(
      culprit("--repo r --good c0 --metric exit --markdown m --run 'test $(cat n) = 0' --bad " +
              shell_quoted(trap))["subject"],
      HasSubstr(trap));
  EXPECT_THAT(sh("cat m"), Not(::testing::AnyOf(HasSubstr("<b>"), HasSubstr("@all"))));
  EXPECT_EQ(culprit("--metric exit --run 'test \"$ULPGATE_VALUE\" = a' --values " +
                    shell_quoted("a," + trap))["value"],
            trap);
  EXPECT_FALSE(std::filesystem::exists(folder.path() / "ran"));
}

TEST_F(Bisect, RefusesBadInputAtOnce) {
  make_line(6);
  sh(R"(git clone -q --depth 2 "file://$PWD/r" shallow; git -C shallow fetch -q --depth 1 origin tag c1
        mkdir plain; cd r; git switch -q --orphan other; commit 50)");
  for (const auto& [arguments, words] :
       std::vector<std::pair<std::string, std::vector<std::string>>>{
           {"--repo r --good v9 --bad main --run true", {"unknown revision 'v9'", "git fetch"}},
           {"--repo r --good other --bad main --run true", {"unrelated"}},
           {"--repo r --good c6 --bad main --run true", {"same commit"}},
           {"--repo shallow --good c1 --bad HEAD --run true", {"shallow", "--unshallow"}},
           {"--repo shallow --good c0 --bad HEAD --run true", {"shallow", "--unshallow"}},
           {"--repo plain --good a --bad b --run true", {"plain", "--repo"}},
           {ends + "--run no-such-program", {"no-such-program", "Install it"}},
           {ends + "--run true --build no-such-tool", {"--build", "no-such-tool"}},
           {ends + "--run 'echo hello'", {"no metric", "--metric exit"}},
           {ends + "--metric time --run 'echo step 1 loss 2.5'", {"no time", "--wall-clock"}},
           {by_exit + "--run 'exit 125'", {"good end", "another end"}},
           {ends + "--run true --metric speed", {"auto, loss, time, crash, exit"}},
           {ends + "--run true --journal r", {"holds other files"}},
           {ends + "--run true --sbatch --gres=gpu:1", {"--executor slurm"}},
           {"--values 1 --run true", {"two different values"}},
           {"--good-config a --run true", {"--bad-config"}}}) {
    expect_refusal("bisect " + arguments, words);
  }
}

TEST_F(Bisect, SearchesValuesInEitherDirection) {
  const std::string values =
      "--values 2.1,2.2,2.3,2.4,2.5 --metric exit --run 'test ${ULPGATE_VALUE#2.} ";
  EXPECT_EQ(culprit(values + "-lt 4'")["value"], "2.4");
  const Json fixed = report("bisect " + values + "-ge 3'", 0);
  EXPECT_EQ(fixed["culprits"][0]["value"], "2.3");
  EXPECT_EQ(fixed["fix"], true);
}

TEST_F(Bisect, FindsTheSmallestSetOfSettings) {
  sh(R"(for side in good bad; do (echo model:; for n in $(seq 10 45); do echo "  k$n: $side"; done) >$side.yml; done)");
  const auto names = [&](const std::string& script) {
    write_atomically(folder.path() / "start",
                     "on() { grep -q \"$1: bad\" \"$ULPGATE_CONFIG\"; }\n" + script);
    const Json found =
        culprit("--good-config good.yml --bad-config bad.yml --fresh --run 'sh start'");
    return join(found["settings"],
                [](const Json& each) { return each["name"].get<std::string>(); });
  };
  EXPECT_EQ(names("if on k17 && on k33; then exit 1; fi"), "model.k17, model.k33");
  EXPECT_EQ(names("if on k10; then exit 1; fi"), "model.k10");
  EXPECT_EQ(names("if on k10 && on k11 && on k45; then exit 1; fi"),
            "model.k10, model.k11, model.k45");
  // k20 and k23 are valid only together, and lie around the cause.
  EXPECT_EQ(names("on k20; a=$?; on k23; [ $a = $? ] || exit 7; if on k21; then exit 1; fi"),
            "model.k21");
  EXPECT_EQ(names("ms=100; on k12 && ms=120; on k40 && ms=$((ms + 30))\n"
                  "for s in 1 2 3 4 5 6; do echo step $s loss 2.$s time $ms ms; done"),
            "model.k12, model.k40");
}

}  // namespace
}  // namespace ulpgate::cli

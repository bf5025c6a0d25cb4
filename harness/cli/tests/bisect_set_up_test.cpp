// A bisection harms nothing around it, and blames no commit for a broken set-up.
#include "harness/cli/tests/test_history.h"

namespace ulpgate::cli {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

class BisectSetUp : public History {
 protected:
  const std::string ends = "--repo r --good c0 --bad main ";
  const std::string by_exit = ends + "--metric exit ";
};

TEST_F(BisectSetUp, DeletesNothingThatItDidNotMake) {
  sh(R"(mkdir -p kept/tb/old mine/runs/1; touch kept/tb/old/events mine/lock mine/runs/1/data
        repository r; ln -s "$(dirname $PWD)/kept" runs; for n in 0 1 2 3; do commit $n; done)");
  EXPECT_EQ(
      culprit(by_exit + "--log runs/tb --run 'touch runs/tb/new; test $(cat n) -lt 2'")["commit"],
      id("c2"));
  expect_refusal("bisect " + by_exit + "--journal mine --fresh --run true", {"holds other files"});
  sh("test -e kept/tb/old/events -a -e kept/tb/new -a -e mine/runs/1/data");
}

TEST_F(BisectSetUp, AFullDiskBlamesNoCommitAndIsNotReplayed) {
  make_line(8);
  const std::string arguments =
      by_exit +
      R"(--run "[ \$(cat n) != 4 -o -e $PWD/freed ] || exec cp n /dev/full; test \$(cat n) -lt 7")";
  expect_refusal("bisect " + arguments, {"disk is full"});
  sh("touch freed");
  EXPECT_EQ(culprit(arguments)["commit"], id("c7"));
}

TEST_F(BisectSetUp, AnEditToWhatTheCommandImportsVoidsTheJournal) {
  const std::string arguments = "--values 1,2,3,4,5 --metric exit --run 'sh main.sh'";
  sh(R"(echo '. ./limit.sh; echo x | tee -a count; test $ULPGATE_VALUE -lt $limit' >main.sh
        echo limit=2 >limit.sh; echo x >count)");
  EXPECT_EQ(culprit(arguments)["value"], "2");
  EXPECT_EQ(report("bisect " + arguments, 0)["new_runs"], 0);
  sh("echo limit=4 >limit.sh");
  EXPECT_EQ(culprit(arguments)["value"], "4");
}

TEST_F(BisectSetUp, ACheckpointIsRemovedFromAWorktreeAndRefusedElsewhere) {
  make_line(8);
  sh(R"(echo 'k=$((${ULPGATE_VALUE:-$(cat n)} < 5 ? 1 : 2)); [ -e ckpt ] && exit; touch ckpt
          for s in 1 2 3 4 5 6; do echo step $s loss $((k * (9 - s))).5; done' >train)");
  EXPECT_EQ(culprit(ends + "--run \"sh $PWD/train\"")["commit"], id("c5"));
  expect_refusal("bisect --values 1,2,3,4,5,6 --run 'sh train'", {"its own checkpoint"});
}

TEST_F(BisectSetUp, ReadsWhateverGitCan) {
  sh(R"(git init -q -b main --object-format=sha256 r; cd r; mkdir src
        for n in $(seq 0 8); do [ $n != 5 ] || touch src/k; commit $n; done
        git config uploadpack.allowFilter true; git config worktree.useRelativePaths true
        git clone -q --filter=tree:0 "file://$PWD" ../treeless)");
  const std::string run = " --metric exit --path src --run 'test $(cat n) -lt 5'";
  const std::string settings = sh("cat r/.git/config");
  EXPECT_EQ(culprit("--repo r --good @~7 --bad @" + run)["commit"], id("c5"));
  EXPECT_EQ(sh("cat r/.git/config"), settings);
  EXPECT_EQ(culprit("--repo treeless --good c0 --bad main" + run)["commit"], id("c5"));
  EXPECT_THAT(sh("git config --global safe.directory '*'; GIT_TEST_ASSUME_DIFFERENT_OWNER=1 "
                 "ulpgate bisect --fresh " +
                 ends + run),
              HasSubstr("Change 5\n"));
}

TEST_F(BisectSetUp, NoSecretReachesTheMarkdown) {
  sh(R"(MY_TOKEN=opensesame ulpgate bisect --values 1,2,3 --metric exit --markdown m \
          --run '[ $ULPGATE_VALUE = 1 ] || { echo "$MY_TOKEN was refused"; exit 1; }')");
  EXPECT_THAT(sh("cat m"),
              ::testing::AllOf(HasSubstr("was refused"), Not(HasSubstr("opensesame"))));
}

}  // namespace
}  // namespace ulpgate::cli

// Several repositories, pinned dependencies, and searches with no good end.
#include "harness/cli/tests/test_history.h"

namespace ulpgate::cli {
namespace {

using ::testing::HasSubstr;

class BisectStack : public History {
 protected:
  /// `r` commits on the odd days of January, and `lib` on the even ones, with the day in `n`. Each
  /// has the version of their interface in `api`, which changes on the 10th and the 15th.
  void make_lockstep() {
    sh(R"((repository r); (repository lib)
      for day in $(seq 1 30); do
        export GIT_COMMITTER_DATE=$(printf 2026-01-%02dT12:00:00Z $day)
        if [ $((day % 2)) = 1 ]; then cd r; echo $((day >= 15)) >api; else cd lib; echo $((day >= 10)) >api; fi
        commit $day; cd ..
      done)");
  }

  /// The loss is worse where `test` holds of the days $r and $lib.
  std::string training(const std::string& test) {
    write_atomically(folder.path() / "train", R"(cmp -s api "$ULPGATE_DIR_LIB/api" || exit 9
      r=$(cat n) lib=$(cat "$ULPGATE_DIR_LIB/n"); k=2; if )" +
                                                  test + R"(; then k=3; fi
      for s in 1 2 3 4 5 6; do echo step $s loss $((k * (9 - s))).5; done)");
    return " --fresh --run \"sh $PWD/train\" ";
  }

  /// `lib` has the commits c0 to c12. At c3, `r` moves its pin from the first to the last.
  void make_pinned(const std::string& file, const std::string& line) {
    sh(R"((repository lib; for n in $(seq 0 12); do commit $n; done; git tag v1.0 c0; git tag v1.1 c12)
      top=$PWD; repository r; for n in 0 1 2 3 4 5; do
        version=1.$((n >= 3)); hash=$(git -C ../lib rev-parse v$version); mkdir -p ci
        printf '%s\r\n' '# pins' ")" +
       line + "\" >" + file + "; commit $n; done");
  }

  std::string lib(const std::string& revision) { return sh("git -C lib rev-parse " + revision); }

  const std::string both = "--repo app=r --repo lib=lib ";
  const std::string ends = both + "--good app=c1 --good lib=c2 --bad app=main --bad lib=main";
};

TEST_F(BisectStack, NamesTheRepositoryEvenAmongStatesThatDoNotRun) {
  make_lockstep();
  const Json found = culprit(ends + training("[ $lib -ge 22 ]") + "--confirm");
  EXPECT_EQ(found["commit"], lib("c22"));
  EXPECT_EQ(found["repo"], "lib");
  EXPECT_EQ(Json::parse(sh(found["rerun"].get<std::string>() + " --json"))["culprits"][0]["commit"],
            lib("c22"));
  EXPECT_EQ(culprit(ends + training("[ $r -ge 13 ]"))["commit"], id("c13"));
  EXPECT_EQ(culprit(both + "--good 2026-01-04" + training("[ $lib -ge 12 ]"))["commit"],
            lib("c12"));
  EXPECT_EQ(culprit(both + "--good auto" + training("[ $lib -ge 8 ]"))["commit"], lib("c8"));
  EXPECT_EQ(
      sh("git -C r worktree list | wc -l; git -C lib worktree list | wc -l; ls cache/worktrees"),
      "1\n1");
}

TEST_F(BisectStack, SaysWhenItTakesBoth) {
  make_lockstep();
  const Json needed = report("bisect " + ends + training("[ $lib -ge 20 -a $r -ge 25 ]"), 0);
  EXPECT_EQ(needed["culprits"][0]["commit"], id("c25"));
  EXPECT_EQ(needed["culprits"][0]["needs"][0]["commit"], lib("c20"));
  const Json joined = report("bisect " + ends + training("[ $lib -ge 10 ]"), 3);
  EXPECT_EQ(joined["candidates"], Json::array({lib("c10"), id("c15")}));
  EXPECT_THAT(joined["notes"].dump(), HasSubstr("takes both"));
}

TEST_F(BisectStack, FollowsAPinnedAddress) {
  make_pinned("requirements.txt", "lib @ git+file://$top/lib@$hash ; python_version > '3'");
  const Json found = culprit(
      "--repo r --good c0 --metric exit --confirm --run \"test \\$(git -C $PWD/lib show "
      "\\$(grep -oE '[0-9a-f]{40}' requirements.txt):n) -lt 7\"");
  EXPECT_EQ(found["commit"], lib("c7"));
  EXPECT_EQ(found["pin"], "requirements.txt");
  EXPECT_EQ(found["superproject"], id("c3"));
  EXPECT_EQ(Json::parse(sh(found["rerun"].get<std::string>() + " --json"))["culprits"][0]["commit"],
            lib("c7"));
}

TEST_F(BisectStack, FollowsAHashFileOrAVersionIntoAClone) {
  const std::string run = "--good c0 --metric exit --run 'test $(cat $ULPGATE_DIR_LIB/n) -lt 7'";
  for (const auto& [file, line] :
       {std::pair("ci/lib.txt", "$hash"), {"requirements.txt", "Lib[gpu]==$version  # fast"}}) {
    sh("rm -rf r lib");
    make_pinned(file, line);
    const Json found = culprit("--repo r --repo lib=lib " + run);
    EXPECT_EQ(found["commit"], lib("c7"));
    EXPECT_EQ(found["repo"], "lib");
  }
  EXPECT_THAT(
      report("bisect --repo r --good c0 --metric exit --run 'grep -q ==1.0 requirements.txt'",
             0)["notes"]
          .dump(),
      HasSubstr("moves Lib from 1.0 to 1.1. To go on"));
}

TEST_F(BisectStack, MovesEachMentionInALockFileAndDropsItsHashes) {
  make_pinned("uv.lock", R"(source = { git = 'file://$top/lib?rev=$hash#$hash' })");
  EXPECT_EQ(culprit("--repo r --good c0 --metric exit --run \"test \\$(git -C $PWD/lib show "
                    "\\$(grep -oE '[0-9a-f]{40}' uv.lock | uniq):n) -lt 7\"")["commit"],
            lib("c7"));
  sh("rm -rf r lib");
  make_pinned("requirements.txt", R"(lib==$version \\" "    --hash=sha256:$version)");
  EXPECT_EQ(culprit("--repo r --repo lib=lib --good c0 --metric exit --build '! grep -q git+ *.txt "
                    "|| ! grep -e --hash *.txt' "
                    "--run 'test $(cat $ULPGATE_DIR_LIB/n) -lt 7'")["commit"],
            lib("c7"));
  const Json unbuilt = report(
      "bisect --repo r --repo lib=lib --good c0 --metric exit --build '! grep git+ *.txt' --run "
      "'grep ==1.0 *.txt'",
      0);
  EXPECT_THAT(unbuilt["notes"].dump(), HasSubstr("None of the five"));
}

TEST_F(BisectStack, GoesOnFromValuesToTheirCommits) {
  make_lockstep();
  const std::string run =
      " --repo r --metric exit --fresh --run 'test $(cat built) -lt 19' --commit-build 'cp n "
      "built' ";
  const Json nightly = culprit("--values img:20260103,img:20260110,img:20260120,img:20260129" +
                               run + "--build 'echo ${ULPGATE_VALUE#img:202601} >built'");
  EXPECT_EQ(nightly["commit"], id("c19"));
  EXPECT_EQ(nightly["value"], "img:20260120");
  const std::string numbers = "--values 1,9,25,29 --build 'echo $ULPGATE_VALUE >built'" + run;
  EXPECT_EQ(culprit(numbers + "--commit-of 'echo c$ULPGATE_VALUE'")["commit"], id("c19"));
  EXPECT_EQ(culprit(numbers)["value"], "25");
}

TEST_F(BisectStack, GoesBackUntilARunDiffersAndOffersThat) {
  make_line(40);
  const std::string run = " --repo r --metric exit --run 'test $(cat n) -lt 9'";
  EXPECT_THAT(report("bisect --good c20" + run, 3)["notes"].dump(), HasSubstr("--good auto"));
  EXPECT_EQ(culprit("--good auto" + run)["commit"], id("c9"));
  EXPECT_EQ(report("bisect --good auto" + run, 0)["new_runs"], 0);
  EXPECT_THAT(report("bisect --good auto --repo r --metric exit --run false", 3)["notes"].dump(),
              HasSubstr("No good end was found"));
}

TEST_F(BisectStack, ARevertConfirmsACulpritOrShowsThatItIsNotAll) {
  sh("repository r; for n in $(seq 0 9); do touch f$n; git add -A; git commit -qm $n; git tag c$n; "
     "done");
  const std::string arguments = "--repo r --good c0 --metric exit --confirm --run ";
  EXPECT_EQ(culprit(arguments + "'test ! -e f4'")["revert"], "confirmed");
  EXPECT_EQ(culprit(arguments + "'test ! -e f4 -a ! -e f7'")["revert"], "not_confirmed");
  sh("cd r; echo x >f4; git commit -qam Edit");
  EXPECT_EQ(culprit(arguments + "'test ! -e f4'")["revert"], "cannot_run");
}

TEST_F(BisectStack, AKeptBuildIsMadeOnceEvenAcrossAResume) {
  make_lockstep();
  const std::string arguments = "bisect " + ends +
                                " --metric exit --keep-builds --build \"echo \\$ULPGATE_COMMIT "
                                "\\$ULPGATE_COMMIT_LIB >>$PWD/builds; "
                                "cp \\$ULPGATE_DIR_LIB/n \\$ULPGATE_BUILD_DIR\" --run 'test $(cat "
                                "$ULPGATE_BUILD_DIR/n) -lt 22' ";
  static_cast<void>(report(arguments + "--max-runs 7", 3));
  const Json found = report(arguments, 0);
  EXPECT_EQ(found["culprits"][0]["commit"], lib("c22"));
  EXPECT_EQ(sh("sort builds | uniq -d; ls cache/worktrees"), "");
  EXPECT_GT(found["runs"], std::stoi(sh("wc -l <builds")));
}

TEST_F(BisectStack, RefusesBadEnds) {
  make_lockstep();
  for (const auto& [arguments, words] :
       std::vector<std::pair<std::string, std::vector<std::string>>>{
           {"--repo r --repo lib --good c1", {"--repo NAME=lib"}},
           {both + "--repo LIB=r --good c1", {"two repositories"}},
           {both + "--good app=c1 --good app=c3", {"one revision or date"}},
           {both + "--good other=c1", {"unknown revision 'other=c1'"}},
           {both + "--good 2025-06-01", {"no commit before 2025-06-01"}},
           {both + "--good 2026-02-30", {"not a date"}},
           {both + "--good app=auto --good lib=c2", {"--good auto"}},
           {both + "--good app=c1 --good lib=c30 --bad app=main --bad lib=c2",
            {"older one in one repository"}}}) {
    expect_refusal("bisect --run true " + arguments, words);
  }
}

}  // namespace
}  // namespace ulpgate::cli

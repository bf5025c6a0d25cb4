#include "harness/cli/tests/test_history.h"

namespace ulpgate::cli {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

class Gate : public History {
 protected:
  const std::string small = " --kernel rms_norm_fused --dtype bf16 --case normal ";

  Json timed(const std::string& script, const std::string& more = "") {
    return Json::parse(sh("ULPGATE_CUDA_RUNTIME=$mock_gpu ULPGATE_MOCK_TIMES=" + script +
                          " ulpgate bench --quick --device cuda --json" + small +
                          "--shape rows=4,n=256 " + more))["benchmarks"][0];
  }
};

TEST_F(Gate, BenchWarmsUpIgnoresAStrayLaunchAndRepeatsUntilItIsSure) {
  const Json steady = timed("500,400,300,2,2,2,2,2,2,2,2,90,2,2,2,2,2,2,2,2,2,2,2");
  EXPECT_NEAR(steady["seconds"].get<double>(), 0.002, 1e-9);
  EXPECT_EQ(steady["samples"], 20);
  EXPECT_NEAR(steady["bytes_per_second"].get<double>(), 2 * (2 * 4 * 256 + 256) / 0.002, 1);
  const Json noisy = timed("9.7,10,10.3");
  EXPECT_GT(noisy["samples"], 100);
  EXPECT_LT(noisy["samples"], 300);
}

TEST_F(Gate, BenchMeasuresOnlyWhatPasses) {
  // It is wrong in one stress case alone, which is not the measured one.
  const Json benched = report("bench --kernel $kernels/overruns.so,rms_norm_fused --dtype fp32", 1);
  for (const Json& row : benched["benchmarks"]) {
    EXPECT_EQ(row["kernel"], "rms_norm_fused");
    EXPECT_FALSE(row.contains("seconds"));
  }
  EXPECT_EQ(benched["benchmarks"].size(), 2);
}

TEST_F(Gate, CountsShowALostVectorLoadToCompareAndBisect) {
  const Json counts =
      report("bench --quick --shape rows=4,n=256" + small, 0)["benchmarks"][0]["counts"];
  // x is read twice and the weight once, 16 bytes at a time.
  EXPECT_EQ(counts["bytes_loaded"], 3 * 4 * 256 * 2);
  EXPECT_EQ(counts["loads"], 3 * 4 * 256 / 8);
  EXPECT_EQ(counts["bytes_stored"], 4 * 256 * 2);
  sh(R"(cp -r $source/kernels_under_test/parts .; sed 's/takes_vectors(p.n, p.x, p.weight, out)/false/' $source/kernels_under_test/rms_norm.cu >k.cu
        options='--quick --dtype bf16 --case normal --json'
        ulpgate bench --kernel rms_norm_fused,rms_norm_llama $options >1.json; cp 1.json 2.json
        ulpgate bench --kernel k.cu $options >3.json)");
  const Finished compared = shell("ulpgate runs compare --baseline 1.json --candidate 3.json");
  EXPECT_EQ(compared.ending.code, 1);
  EXPECT_THAT(compared.out, HasSubstr("loads: 8.000 times the baseline's count (not a timing)"));
  EXPECT_EQ(
      culprit("--values 1,2,3 --run 'echo 10 of 20 cases >&2; cat $ULPGATE_VALUE.json'")["value"],
      "3");
}

TEST_F(Gate, ShardsMergeIntoTheWholeAndAMissingOneIsNoPass) {
  const std::string check = "check --op rms_norm --dtype bf16 --case normal,odd,tiny,huge ";
  sh("for i in 1 2 3; do ulpgate " + check + "--shard $i/3 --json >$i.json; done");
  const Json whole = report(check, 0);
  EXPECT_THAT(report("merge 1.json 2.json 3.json", 0)["cases"],
              ::testing::UnorderedElementsAreArray(whole["cases"].get<std::vector<Json>>()));
  EXPECT_EQ(report("merge 1.json 3.json --junit j", 3)["verdict"], "inconclusive");
  EXPECT_THAT(sh("cat j"), HasSubstr("Shards are missing"));
  sh("ulpgate merge 1.json 3.json --json >part.json || true");
  EXPECT_EQ(report("merge part.json", 3)["verdict"], "inconclusive");
  sh("ulpgate check --kernel rms_norm_no_upcast --dtype bf16 --case normal --json >f.json || true");
  EXPECT_EQ(report("merge 1.json 2.json 3.json f.json", 1)["verdict"], "fail");
  expect_refusal("merge 1.json 1.json", {"same shard"});
  sh("head -c 100 2.json >cut.json");
  expect_refusal("merge 1.json cut.json", {"cut.json"});
  expect_refusal(check + "--shard 0/3", {"from 1"});
  EXPECT_EQ(report(check + "--shard 9/9", 3)["cases"].size(), 0);
}

TEST_F(Gate, AProjectsFileChoosesAndExcuses) {
  const std::string choices =
      "kernels: [rms_norm_llama, rms_norm_no_upcast]\ndtypes: bfloat16\narchs: [sm_80]\n";
  const auto write = [&](const std::string& more) {
    write_atomically(folder.path() / "ulpgate.yaml", choices + more);
  };
  const std::string known =
      "known_failures:\n- {kernel: rms_norm_no_upcast, reason: '<b>|& slow fix'}\n";
  write(known + "- {kernel: rms_norm_llama, case: normal, reason: mended}\n");
  const Json excused = report("check --case normal,huge --junit j --markdown m", 0);
  EXPECT_EQ(excused["cases"].size(), 4);
  EXPECT_EQ(excused["cases"][3]["verdict"], "fail");
  EXPECT_EQ(excused["cases"][3]["arch"], "sm_80");
  EXPECT_THAT(sh("cat j"), HasSubstr(R"(<skipped message="known failure: &lt;b>|&amp; slow fix")"));
  EXPECT_THAT(sh("cat m"),
              ::testing::AllOf(HasSubstr("rms_norm_llama now passes"), Not(HasSubstr("<b>"))));
  write(known + "contracts:\n- {kernel: rms_norm_llama, forbid: normalised}\n");
  EXPECT_EQ(report("check --case normal --junit j", 1)["cases"][0]["contract"], Json::array());
  EXPECT_THAT(sh("cat j"), HasSubstr(R"(tests="1" failures="1")"));
  write("known_failures:\n- {kernel: a}\n");
  expect_refusal("check", {"ulpgate.yaml: line 5", "'reason'"});
  write("dtype: fp16\n");
  expect_refusal("check", {"line 4", "'dtype' is unknown"});
}

TEST_F(Gate, TheCiScriptsGateAndKeepTheHistoryOnABranch) {
  const std::string out = sh(
      R"(git init -q --bare origin; repository r; git remote add origin ../origin; commit 0 '<i>Night</i>'
      export ULPGATE=ulpgate GITHUB_STEP_SUMMARY=../summary
      gate() { $source/ci/gate results --dtype bf16 --case normal "$@" >&2 || echo status $?; }
      gate --kernel rms_norm_fused; ulpgate golden record --kernel rms_norm_fused --dtype bf16 >&2
      gate --kernel rms_norm_fused; $source/ci/nightly results site --date 2026-01-01 >&2
      commit 1 '<i>Night</i>'; gate --kernel rms_norm_fused --max-budget 1%; $source/ci/nightly results site --date 2026-01-02
      $source/ci/history gate >&2 || echo gate $?; $source/ci/history ack $($source/ci/history gate | grep -oE "^[0-9a-f]{8}") --reason fine >&2
      $source/ci/history gate >&2)");
  EXPECT_THAT(out, HasSubstr("gate 1"));
  EXPECT_THAT(out, HasSubstr("status 3\nstatus 1\nAdded 2 files"));
  EXPECT_THAT(out, HasSubstr("2 series over 2 nights up to 2026-01-02, with 1 open alert"));
  EXPECT_THAT(sh("cat summary"), HasSubstr("## ulpgate golden verify: PASS"));
  EXPECT_THAT(sh("cat r/site/index.html"),
              ::testing::AllOf(HasSubstr("sm_90 (simulated)"), HasSubstr("&#60;i&#62;Night"),
                               HasSubstr("ulpgate bisect --good " + id("c0"))));
}

}  // namespace
}  // namespace ulpgate::cli

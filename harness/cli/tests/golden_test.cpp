#include "harness/cli/tests/test_history.h"

namespace ulpgate::cli {
namespace {

using ::testing::HasSubstr;

class Golden : public History {
 protected:
  const std::string small = " --kernel rms_norm_fused --dtype bf16 --case normal,odd ";
  const std::string file = "goldens/sim-sm_90/rms_norm_fused.bf16.h5";
};

TEST_F(Golden, TheCommittedOnesHold) {
  const Json verified = Json::parse(
      shell("ulpgate golden verify --dir $source/goldens --arch sm_80,sm_90 --json").out);
  for (const Json& each : verified.at("cases")) {
    if (const Json& changes = each.at("golden").at("changes"); changes.contains("toolchain")) {
      GTEST_SKIP() << "the goldens are from another compiler: " << changes["toolchain"];
    }
  }
  EXPECT_EQ(verified["verdict"], "pass")
      << "If that is meant, run: scripts/run golden record --arch sm_80,sm_90";
  EXPECT_EQ(verified["cases"].size(), 450);
  EXPECT_LT(std::stol(sh("cat $source/goldens/sim-*/* | wc -c")), 5000000);
}

TEST_F(Golden, AChangedRoundingPassesCheckFailsVerifyIsExplainedAndIsFound) {
  const std::string kernel = " --kernel k.cu --case normal,odd ";
  sh("repository r; cp $source/examples/my_norm.cu k.cu; commit 0; ulpgate golden record" + kernel +
     R"(
      commit 1; sed -i 's/(__bfloat162float(x\[i\]) \* scale \*/(float(__nv_bfloat16(float(x[i]) * scale)) */' k.cu
      commit 2; commit 3; cp -R k.cu goldens ..)");
  EXPECT_EQ(report("check" + kernel, 0)["verdict"], "pass");
  const Json moved = report("golden verify" + kernel, 1)["cases"][0];
  EXPECT_EQ(moved["max_ulp"], 1);
  EXPECT_GT(moved["golden"]["away_from_fp64"], 16 * 1024 / 5);
  EXPECT_LT(moved["golden"]["toward_fp64"], 20);
  const std::string diff = shell("ulpgate golden diff" + kernel).out;
  EXPECT_THAT(
      diff,
      HasSubstr(
          "the PTX has changed; the recipe was fused, and is llama; the toolchain is the same"));
  EXPECT_EQ(report("golden verify --ulp 1" + kernel, 0)["verdict"], "pass");
  EXPECT_EQ(
      culprit(
          "--repo r --good c1 --bad c3 --metric exit --skip-exit 2,3 --run 'ulpgate golden verify" +
          kernel + "'")["commit"],
      id("c2"));
  // The same source in another folder is the same PTX.
  EXPECT_EQ(Json::parse(sh("git -C r show c0:k.cu >k.cu; ulpgate golden verify --json" +
                           kernel))["cases"][0]["golden"]["changes"],
            Json::object());
}

TEST_F(Golden, WhatIsMissingOrStaleIsNoPassAndRecordingAgainChangesNothing) {
  const auto state = [&](const std::string& more) {
    return report("golden verify" + small + more, 3)["cases"][0]["golden"]["state"];
  };
  EXPECT_EQ(state(""), "missing");
  const std::string before = sh("ulpgate golden record" + small + ">&2; ls -i " + file);
  EXPECT_EQ(sh("ulpgate golden record" + small + ">&2; ls -i " + file), before);
  EXPECT_EQ(state("--seed 1"), "inputs_changed");
  EXPECT_EQ(state("--arch sm_80"), "missing");
  sh("ulpgate golden record --kernel rms_norm_fused --dtype bf16 --case tiny; ulpgate golden "
     "verify" +
     small);

  const std::string on_gpu =
      "ULPGATE_CUDA_RUNTIME=$mock_gpu ULPGATE_SIM_ARCH=sm_90 ulpgate golden verify --device cuda" +
      small;
  EXPECT_EQ(shell(on_gpu).ending.code, 3);
  EXPECT_THAT(shell("cp -R goldens/sim-sm_90 goldens/sm_90; " + on_gpu).err,
              HasSubstr("cannot stand in"));
}

TEST_F(CommandLine, AGroupOfCommandsListsItsOwn) {
  expect_refusal("golden", {"name a subcommand", "`golden` takes record, verify, diff"});
  expect_refusal("history --db h.db", {"`history` takes add"});
  expect_refusal("runs show", {"unknown command 'runs show'", "read, compare"});
  EXPECT_THAT(shell("ulpgate runs").err, HasSubstr("`runs` takes read, compare"));
  EXPECT_THAT(shell("ulpgate golden --help").out, HasSubstr("golden verify"));
}

TEST_F(Golden, RefusesWhatFailsOrDoesNotRepeat) {
  EXPECT_EQ(report("golden record --kernel rms_norm_no_upcast --dtype bf16",
                   1)["cases"][0]["golden"]["state"],
            "refused");
  // Each launch moves eps by too little for the budget to see.
  sh(R"(sed 's/static_cast<float>(call.real("eps"))/[\&] { static int n; return float(call.real("eps") + ++n % 2 * 1e-6); }()/' $source/examples/my_norm.cu >k.cu)");
  EXPECT_THAT(report("golden record --kernel k.cu --case normal --shape rows=512",
                     1)["cases"][0]["message"],
              HasSubstr("not deterministic"));
  EXPECT_FALSE(std::filesystem::exists(folder.path() / "goldens"));
}

TEST_F(Golden, ACaseOfABandOfSizesIsVerified) {
  const std::string kernel = " --kernel linear_tiled --dtype bf16";
  const std::size_t usual = report("golden record" + kernel, 0)["cases"].size();
  EXPECT_EQ(report("golden record --case mxfp4_k1025_tokens7" + kernel, 0)["cases"].size(), 1);
  EXPECT_EQ(report("golden verify" + kernel, 0)["cases"].size(), usual + 1);
}

TEST_F(Golden, AKnownFailureDoesNotKeepTheOtherCasesFromBeingRecorded) {
  sh("echo 'known_failures: {kernel: ../one, case: large_eps, reason: overruns}' >ulpgate.yaml");
  const std::string kernel = " --kernel $kernels/overruns.so --case normal,large_eps";
  EXPECT_EQ(report("golden record" + kernel, 0)["cases"][1]["golden"]["state"], "refused");
  EXPECT_EQ(report("golden verify" + kernel, 0)["cases"][0]["golden"]["state"], "same");
}

TEST_F(Golden, AKilledOrDiskFullRecordAndTwoAtOnceLeaveAWholeFile) {
  const std::string is_whole =
      "; ulpgate golden verify" + small + " || ulpgate golden verify --seed 1" + small;
  sh("ulpgate golden record" + small + "; cp " + file + " first");
  EXPECT_THAT(shell("trap '' XFSZ; ulimit -f 20; ulpgate golden record --seed 1" + small).err,
              HasSubstr("cannot write " + file));
  sh("cmp first " + file);
  sh("for moment in $(awk 'BEGIN { srand(1); for (i = 0; i < 12; i++) print rand() * 0.3 }'); do "
     "cp first " +
     file + "; ulpgate golden record --seed 1" + small +
     "& sleep $moment; kill -9 $! || true; wait $! || true" + is_whole + "; done");
  sh("rm " + file + "; ulpgate golden record" + small + "& ulpgate golden record --seed 1" + small +
     "; wait $!" + is_whole);
  sh("head -c 3000 first | tee cut >" + file);
  EXPECT_THAT(report("golden record" + small, 2)["message"], HasSubstr(file + " is cut short"));
  sh("cmp cut " + file);
}

}  // namespace
}  // namespace ulpgate::cli

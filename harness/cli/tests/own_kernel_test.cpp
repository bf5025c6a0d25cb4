// A user's own kernel: wrapping, compiling, guards and features, and the faulty kernels.
#include "harness/cli/tests/test_command.h"

namespace ulpgate::cli {
namespace {

using ::testing::Contains;
using ::testing::HasSubstr;

using OwnKernel = CommandLine;

TEST_F(OwnKernel, InitWritesAWrapperThatNeedsOneLine) {
  ASSERT_EQ(shell("mkdir src; sed '/^void launch/,/^}$/d;/^ULPGATE/d' "
                  "\"$source/examples/my_norm.cu\" >src/norm.cu")
                .ending.code,
            0);
  EXPECT_EQ(report("init rms_norm --include src/norm.cu", 0)["files"][0], "check_rms_norm.cu");
  const std::string check = "check --kernel check_rms_norm.cu --case odd";
  EXPECT_THAT(report(check, 1)["cases"][0]["message"], HasSubstr("your own launcher"));
  ASSERT_EQ(shell("sed -i 's/ulpgate::not_written.*/my_norm<<<rows, 32>>>(x, weight, out, n, "
                  "eps);/' check_rms_norm.cu")
                .ending.code,
            0);
  expect_refusal("init rms_norm", {"check_rms_norm.cu exists"});
  EXPECT_EQ(report(check, 0)["cases"][0]["kernel"], "my_rms_norm");
  expect_refusal("init soft-min", {"letters, digits and underscores", "attention"});
}

TEST_F(OwnKernel, ARaceThatChangesNoBitFailsAtItsSourceLine) {
  ASSERT_EQ(shell(R"sh(mkdir src; sed 's/^  const float scale = .*/  __shared__ float all[32];\
      all[threadIdx.x] = squares; const float scale = rsqrtf(all[threadIdx.x ^ 1] \/ n + eps);/' \
      "$source/examples/my_norm.cu" >src/k.cu)sh")
                .ending.code,
            0);
  const std::string check = "check --kernel src/k.cu --case odd";
  EXPECT_THAT(report(check, 1)["cases"][0]["message"], HasSubstr("ld.shared.f32 at src/k.cu:19,"));
  EXPECT_EQ(report(check + " --skip-check race --schedule-seed 3", 0)["verdict"], "pass");
}

TEST_F(OwnKernel, ABuildIsReusedUntilAHeaderOrAFlagChanges) {
  ASSERT_EQ(shell(R"sh(mkdir 'my inc'; echo '#define EPS eps' >'my inc/eps.h'
    { echo '#include <eps.h>'; sed 's/+ eps)/+ EPS)/' "$source/examples/my_norm.cu"; } >k.cu
    printf '#!/bin/sh\n[ "$1" = --version ] || echo >>builds\nexec "%s" "$@"\n' \
      "$(readlink "$kernels/../../lib/ulpgate/cuda/nvcc")" >nvcc; chmod +x nvcc)sh")
                .ending.code,
            0);
  const auto status_and_builds = [&](const std::string& flags) {
    return shell(
               "CUDACXX=$PWD/nvcc ulpgate check --kernel k.cu --case large_eps --nvcc-flag '-Imy "
               "inc' " +
               flags + " >&2; echo $? $(wc -l <builds)")
        .out;
  };
  EXPECT_EQ(status_and_builds(""), "0 1\n");
  EXPECT_EQ(status_and_builds(""), "0 1\n");
  EXPECT_EQ(status_and_builds("--nvcc-flag --use_fast_math"), "0 2\n");
  ASSERT_EQ(shell("echo '#define EPS 0.0' >'my inc/eps.h'").ending.code, 0);
  EXPECT_EQ(status_and_builds(""), "1 3\n");
  ASSERT_EQ(shell("truncate -s -100 cache/kernels/*").ending.code, 0);
  EXPECT_EQ(status_and_builds(""), "1 4\n");
  expect_refusal("check --kernel k.cu --nvcc-flag '-DA=$(touch oops)'", {"to a shell"});
}

TEST_F(OwnKernel, PropertiesAreReportedAndFailOnlyIfRequired) {
  for (const auto& [kernel, property] :
       std::map<std::string, std::string>{{"rms_norm_atomic_sum", "deterministic"},
                                          {"rms_norm_order_by_batch", "batch-invariant"}}) {
    const std::string check = "check --case normal --kernel " + kernel;
    EXPECT_EQ(report(check, 0)["cases"][0]["properties"][property], false);
    EXPECT_THAT(shell("ulpgate " + check).out, HasSubstr("Not " + property));
    const Json failure = report(check + " --require deterministic,batch-invariant", 1)["cases"][0];
    EXPECT_THAT(shell(failure["replay"]).out, HasSubstr("it is not " + property));
  }
  const std::string required = "check --op rms_norm --dtype fp32 --require batch-invariant --case ";
  EXPECT_EQ(report(required + "normal", 0)["cases"][0]["properties"]["deterministic"], true);
  EXPECT_THAT(report(required + "one_row", 3)["cases"][0]["message"],
              HasSubstr("no case has a batch"));
  expect_refusal("check --require fast", {"'fast'", "batch-invariant"});
}

TEST_F(OwnKernel, StridesAreTestedOnlyIfDeclaredAndReplay) {
  const Json failure =
      report("check --kernel rms_norm_offset_in_32_bits --case distant_x", 1)["cases"][0];
  EXPECT_THAT(failure["message"], HasSubstr("overflows 32 bits"));
  const std::string again = "check --inputs " + failure["saved"].get<std::string>() + " --kernel ";
  EXPECT_EQ(report(again + "rms_norm_offset_in_32_bits", 1)["verdict"], "fail");
  EXPECT_EQ(report(again + "rms_norm_control,rms_norm_fused", 0)["cases"].size(), 2);
  expect_refusal("check --kernel rms_norm_fused --case strided_x", {"\"strided\""});
  expect_refusal("cases --case strided_x --out d", {"strides"});
}

TEST_F(OwnKernel, HugeIndexWithoutAFirstStrideIsInconclusive) {
  ASSERT_EQ(
      shell(
          R"sh(sed 's/\.dtypes(/.features({"huge_index"})&/' "$source/examples/my_norm.cu" >k.cu)sh")
          .ending.code,
      0);
  EXPECT_THAT(report("check --kernel k.cu --case distant_x", 3)["cases"][0]["message"],
              HasSubstr("huge first stride"));
}

TEST_F(OwnKernel, LimitsAndUndeclaredFeaturesAreListedAsUntested) {
  const Json result = report("check --kernel \"$kernels/overruns.so\" --shard 1/22", 0);
  std::vector<std::string> found;
  for (const Json& each : result["untested"]) {
    found.push_back(each["kind"].get<std::string>() + ": " + each["detail"].get<std::string>());
  }
  EXPECT_THAT(found, Contains("tail size: n is always a multiple of 8"));
  EXPECT_THAT(found, Contains(HasSubstr("n is at most 1,024")));
  EXPECT_THAT(found, Contains(HasSubstr("huge_index")));
  EXPECT_THAT(found, Contains(HasSubstr("strided")));
  EXPECT_THAT(found, Contains("feature: weight_offset"));
  EXPECT_EQ(found.size(), 5);
}

TEST_F(OwnKernel, WholeSuiteCatchesEveryFaultAndPassesTheControls) {
  const Json result = report("selftest --device sim", 0);
  EXPECT_GE(result["faults"], 30);
  EXPECT_EQ(result["caught"], result["faults"]);
  EXPECT_EQ(result["controls_passed"], result["controls"]);
  std::map<std::string, std::string> cases;
  std::map<std::string, std::string> messages;
  for (const Json& each : result["cases"]) {
    cases[each["kernel"]] = each["case"];
    messages[each["kernel"]] = each["message"].dump();
  }
  EXPECT_EQ(cases.at("rms_norm_row_in_16_bits"), "many_rows");
  EXPECT_EQ(cases.at("attention_finite_mask"), "low_scores");
  EXPECT_FALSE(std::filesystem::exists(folder.path() / "ulpgate-failures"));

  // The simulator's default arch runs Hopper's faults too, and names what each has left out.
  EXPECT_EQ(result["not_run"], Json::array());
  const std::map<std::string, std::string> findings = {
      {"linear_async_no_stage_wait", "a stage is overwritten while it is in use"},
      {"linear_async_early_release", "a stage is overwritten while it is in use"},
      {"linear_async_no_tile_wait", "a tile is read before its wait"},
      {"linear_async_stale_phase", "a tile is read before its wait"},
      {"linear_async_no_sum_wait", "an accumulator is read before its wait"},
      {"linear_async_no_wgmma_fence", "a missing wgmma.fence"},
      {"linear_async_too_few_bytes", "a wrong count of bytes"},
      {"linear_async_too_many_bytes", "a wrong count of bytes"},
      {"attention_async_no_score_wait", "an accumulator is read before its wait"},
      {"attention_async_no_proxy_fence", "a missing fence.proxy.async"}};
  for (const auto& [kernel, finding] : findings) {
    EXPECT_THAT(messages[kernel], HasSubstr(finding)) << kernel;
  }
}

}  // namespace
}  // namespace ulpgate::cli

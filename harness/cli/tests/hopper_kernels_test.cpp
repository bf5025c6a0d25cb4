// The built-in kernels' paths for Hopper, and where `selftest` runs their faulty versions.
#include "harness/cli/tests/test_command.h"

namespace ulpgate::cli {
namespace {

using ::testing::Contains;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::StartsWith;

class HopperKernels : public CommandLine {
 protected:
  /// The finding of a launch that is stopped at once, which starts with its __global__ function.
  [[nodiscard]] std::string first_launch(const std::string& arguments) const {
    return report("check --instruction-limit 1 " + arguments, 1)["cases"][0]["message"];
  }

  /// Goldens from a build as plain sm_90, which has only mma.sync, must hold for the built-in one.
  void expect_bits_of_plain_build(const std::string& op, const std::string& cases) const {
    const std::string choice = " --dir plain --dtype fp16,bf16 --case " + cases;
    const Json plain = report(
        "golden record --nvcc-flag=-arch=sm_90 --kernel "
        "\"$source/kernels_under_test/" +
            op + ".cu\"" + choice,
        0);
    const Json own = report("golden verify --op " + op + choice, 0);
    EXPECT_EQ(plain["cases"][0]["target"], "sm_90");
    EXPECT_EQ(own["cases"][0]["target"], "sm_90a");
    EXPECT_EQ(own["cases"].size(), plain["cases"].size());
  }
};

TEST_F(HopperKernels, TakeTheCasesThatGoRoundTheirStagesSeveralTimes) {
  // These have 8,200 terms and 517 keys, and a stage holds 64.
  for (const std::string dtype : {"fp16", "bf16"}) {
    EXPECT_THAT(first_launch("--op linear --case deep --dtype " + dtype),
                StartsWith("hopper_product"));
    EXPECT_THAT(first_launch("--op attention --case sink --dtype " + dtype),
                StartsWith("hopper_attention"));
  }
  EXPECT_THAT(first_launch("--op attention --case dim_128 --dtype bf16"),
              StartsWith("hopper_attention"));
}

TEST_F(HopperKernels, LeaveUnalignedRowsAndOtherArchsToMmaSync) {
  for (const std::string choice : {"odd", "deep --arch sm_80", "deep --arch sm_100"}) {
    EXPECT_THAT(first_launch("--op linear --dtype bf16 --case " + choice),
                StartsWith("tensor_core_product"));
  }
  for (const std::string choice : {"odd_causal", "sink --arch sm_80", "sink --arch sm_100"}) {
    EXPECT_THAT(first_launch("--op attention --dtype bf16 --case " + choice),
                StartsWith("flash_attention"));
  }
}

TEST_F(HopperKernels, LinearHasTheBitsOfMmaSync) {
  expect_bits_of_plain_build("linear", "cancelling,deep,k24_tokens129,k48_tokens65");
}

TEST_F(HopperKernels, AttentionHasTheBitsOfMmaSync) {
  expect_bits_of_plain_build("attention", "causal,dim_128,odd,sink");
}

TEST_F(HopperKernels, WholeSuiteOfFaultsLeavesOutWhatATargetCannotShow) {
  // The GPU is the simulator in disguise.
  const Finished finished = shell(
      "ULPGATE_SIM_ARCH=sm_90 ULPGATE_CUDA_RUNTIME=\"$mock_gpu\" "
      "ulpgate selftest --op linear --arch sm_90,sm_80 --json");
  ASSERT_EQ(finished.ending.code, 0) << finished.err;
  const Json result = Json::parse(finished.out);
  std::map<std::string, std::vector<std::string>> ran;
  for (const Json& each : result["cases"]) {
    ran[each["device"]].push_back(each["kernel"]);
  }
  EXPECT_THAT(ran["cuda"], Contains("linear_hopper_control"));
  EXPECT_THAT(ran["cuda"], Contains("linear_hopper_wrong_swizzle"));
  EXPECT_THAT(ran["cuda"], Not(Contains(HasSubstr("_async_"))));
  EXPECT_THAT(ran["sim"], Not(Contains(HasSubstr("_async_"))));
  EXPECT_THAT(ran["sim"], Not(Contains(HasSubstr("_hopper_"))));
  EXPECT_EQ(result["faults"].get<std::size_t>() + result["controls"].get<std::size_t>(),
            result["cases"].size());

  const Json& not_run = result["not_run"];
  ASSERT_EQ(not_run.size(), 2);
  EXPECT_EQ(not_run[0]["device"], "cuda");
  EXPECT_THAT(not_run[0]["kernels"], Contains("linear_async_too_many_bytes"));
  EXPECT_EQ(not_run[1]["arch"], "sm_80");
  EXPECT_THAT(not_run[1]["kernels"], Contains("linear_hopper_control"));
}

}  // namespace
}  // namespace ulpgate::cli

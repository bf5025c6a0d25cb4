// Gates that have checked nothing, or something else, do not pass.
#include "harness/cli/tests/test_history.h"

namespace ulpgate::cli {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

class EarnedPass : public History {
 protected:
  const std::string norm = " --kernel rms_norm_fused --dtype bf16 ";

  /// Writes k.cu: the example kernel, after a script of sed's.
  void edit_example(const std::string& script) {
    write_atomically(folder.path() / "script", script);
    sh("sed -f script $source/examples/my_norm.cu >k.cu");
  }
};

TEST_F(EarnedPass, AnEmptyOrMisnamedProjectFileDoesNotCheckTheBuiltInKernels) {
  sh("echo 'kernels: [k.cu]' >ulpgate.yml");
  expect_refusal("check", {"ulpgate.yml is not read"});
  sh("rm ulpgate.yml; echo '# kernels: [k.cu]' >ulpgate.yaml");
  expect_refusal("check", {"ulpgate.yaml", "empty"});
  sh("echo 'kernels: []' >ulpgate.yaml");
  expect_refusal("check", {"'kernels' is empty"});
  EXPECT_THAT(shell("mkdir inner; cd inner; ulpgate check").err, HasSubstr("a folder above"));
}

TEST_F(EarnedPass, ExcusesAloneAndNoLaunchAreInconclusive) {
  sh("echo 'known_failures: {kernel: rms_norm_no_upcast, reason: slow fix}' >ulpgate.yaml");
  const Json excused = report("check --kernel rms_norm_no_upcast --dtype bf16 --case normal", 3);
  EXPECT_EQ(excused["coverage"]["excused"][0]["reason"], "slow fix");
  EXPECT_EQ(shell("ulpgate simulate -- true").ending.code, 3);
}

TEST_F(EarnedPass, ShardsOfOtherSeedsOrSourcesAreNoWhole) {
  const std::string check = "ulpgate check --kernel k.cu --case normal,odd --json --shard ";
  edit_example("");
  sh(check + "1/2 >1.json; " + check + "2/2 >2.json; " + check + "2/2 --seed 1 >seed.json");
  edit_example("s/squares += /squares += 1e-20F + /");
  sh(check + "2/2 >source.json");
  EXPECT_EQ(report("merge 1.json 2.json", 0)["coverage"]["passed"], 2);
  EXPECT_THAT(report("merge 1.json seed.json", 3)["notes"].dump(), HasSubstr("another plan"));
  EXPECT_THAT(report("merge 1.json source.json", 3)["notes"].dump(), HasSubstr("another plan"));
}

TEST_F(EarnedPass, AnErrorReplacesOldReportsAndNoOtherFile) {
  sh("ulpgate check --case normal --junit j.xml --markdown m.md" + norm + "; echo mine >notes");
  expect_refusal("check --kernel missing.cu --junit j.xml --markdown m.md", {"missing.cu"});
  EXPECT_THAT(sh("cat j.xml"), HasSubstr("<error"));
  EXPECT_THAT(sh("cat m.md"), Not(HasSubstr("PASS")));
  expect_refusal("check --kernel missing.cu --junit notes", {"missing.cu"});
  EXPECT_THAT(sh("cat notes"), HasSubstr("mine"));
}

TEST_F(EarnedPass, VerifyCoversEveryRecordedCaseAndRecordLosesNone) {
  const std::string record = "ulpgate golden record" + norm;
  sh(record);
  const std::size_t usual = report("golden verify" + norm, 0)["cases"].size();
  sh(record + "--case normal --shape rows=3 & " + record + "--case normal --seed 5 & " + record +
     "--case odd --backward; wait");
  EXPECT_EQ(report("golden verify" + norm, 0)["cases"].size(), usual + 3);
  sh(record + "--prune");
  EXPECT_EQ(report("golden verify" + norm, 0)["cases"].size(), usual);
}

TEST_F(EarnedPass, AGoldenWhoseKernelIsGoneIsNotChecked) {
  sh("ulpgate golden record --kernel rms_norm_fused,rms_norm_llama --dtype bf16;"
     "printf 'kernels: [rms_norm_fused]\\n' >ulpgate.yaml; ulpgate golden record");
  EXPECT_THAT(report("golden verify", 3)["coverage"]["not_checked"][0]["what"],
              HasSubstr("rms_norm_llama.bf16.h5"));
}

TEST_F(EarnedPass, HoppersOwnPathIsBuiltUnlessAFlagNamesThePlainArch) {
  edit_example("/^  x += /i #ifdef __CUDA_ARCH_FEAT_SM90_ALL\\nreturn;\\n#endif");
  const std::string check = "check --kernel k.cu --case odd ";
  const Json broken = report(check, 1)["cases"][0];
  EXPECT_EQ(broken["target"], "sm_90a");
  EXPECT_EQ(broken["likely"][0]["name"], "never_written");
  EXPECT_EQ(report(check + "--nvcc-flag=-arch=sm_90", 0)["cases"][0]["target"], "sm_90");
  EXPECT_EQ(report(check + "--arch sm_100", 0)["cases"][0]["target"], "sm_100a");
}

TEST_F(EarnedPass, ALauncherThatCachesByPointerFails) {
  edit_example(R"(/^void launch/i const __nv_bfloat16* packed(ulpgate::TensorView weight) {\
  static const void* key; static __nv_bfloat16* copy;\
  if (key != weight.data<__nv_bfloat16>()) {\
    key = weight.data<__nv_bfloat16>(); cudaMalloc(&copy, 2 * weight.size(0));\
    cudaMemcpy(copy, key, 2 * weight.size(0), cudaMemcpyDeviceToDevice);\
  }\
  return copy;\
}
s/call.input("weight").data<__nv_bfloat16>()/packed(call.input("weight"))/)");
  EXPECT_THAT(report("check --kernel k.cu --case normal", 1)["cases"][0]["message"],
              HasSubstr("stale state"));
}

TEST_F(EarnedPass, ASlowSimulationIsNotHung) {
  edit_example("s/^  my_norm<<</  while (true) my_norm<<</");
  EXPECT_THAT(report("check --kernel k.cu --case odd --timeout 3", 3)["cases"][0]["message"],
              HasSubstr("still running"));
}

TEST_F(EarnedPass, AnUnlinkedLibraryGetsItsFlag) {
  edit_example(R"(/^namespace {/i extern "C" int cublasCreate_v2(void*);
s/^  my_norm<<</  cublasCreate_v2(nullptr); &/)");
  expect_refusal("check --kernel k.cu", {"--nvcc-flag=-lcublas"});
}

}  // namespace
}  // namespace ulpgate::cli

// `check`, end to end.
#include <algorithm>
#include <set>
#include <utility>

#include "harness/cli/tests/test_command.h"

namespace ulpgate::cli {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::StartsWith;

class Check : public CommandLine {
 protected:
  void expect_all_pass(const std::string& arguments, std::size_t lines) const {
    const Json result = report("check " + arguments, 0);
    EXPECT_EQ(result["summary"].size(), lines);
    for (const Json& each : result["cases"]) {
      EXPECT_EQ(each["verdict"], "pass") << each;
      EXPECT_EQ(each["device"], "sim");
    }
  }
};

TEST_F(Check, WholeSuitePassesOnAmpereAndHopper) {
  expect_all_pass("--device sim --arch sm_80,sm_90", 102);
}

TEST_F(Check, WholeSuitePassesWithReversedWarpsAndImperfectFunctions) {
  expect_all_pass("--arch sm_100 --warp-order reverse --approx-seed 3 --seed 1", 51);
}

TEST_F(Check, EveryArchRuns) {
  expect_all_pass("--arch all --case odd", 255);
}

TEST_F(Check, WarpOrderChangesNoBitButArchAndApproxSeedDo) {
  const auto bias = [&](const std::string& more) {
    return report("check --op attention --dtype fp16 --case normal " + more,
                  0)["cases"][0]["bias_ulp"];
  };
  const Json plain = bias("");
  EXPECT_EQ(bias("--warp-order reverse"), plain);
  EXPECT_NE(bias("--approx-seed 1"), plain);
  EXPECT_NE(bias("--arch sm_80"), plain);
}

TEST_F(Check, AMissingUpcastFailsAndReplays) {
  const Json result = report("check --kernel rms_norm_no_upcast --dtype bf16 --case outliers", 1);
  const Json& failure = result["cases"][0];
  EXPECT_EQ(failure["worst"].size(), 3);
  EXPECT_THAT(failure["likely"].at(0)["text"], HasSubstr("never converted to fp32"));
  const Json again = report(failure["replay"].get<std::string>().substr(sizeof "ulpgate"), 1);
  for (const char* key : {"kernel", "device", "arch", "case", "likely"}) {
    EXPECT_EQ(again["cases"][0][key], failure[key]) << key;
  }
  EXPECT_EQ(again["cases"][0]["shape"], failure["saved_shape"]);
  EXPECT_LT(10 * again["cases"][0]["elements"].get<int>(), failure["elements"]);
}

TEST_F(Check, OnlyTheFirstOfLikeFailuresIsShrunkAndEachIsSaved) {
  const Json result =
      report("check --kernel rms_norm_no_upcast --dtype bf16 --case normal,outliers,sorted", 1);
  for (bool is_first = true; const Json& failure : result["cases"]) {
    EXPECT_THAT(failure["likely"].at(0)["text"], HasSubstr("never converted to fp32"));
    EXPECT_TRUE(std::filesystem::exists(folder.path() / failure["saved"].get<std::string>()));
    EXPECT_EQ(failure["saved_shape"] != failure["shape"], std::exchange(is_first, false));
  }
}

TEST_F(Check, SaysWhereItsReferencesRan) {
  const auto check_on = [&](const std::string& device, const std::string& more) {
    return shell("ULPGATE_REFERENCE_DEVICE=" + device + " ulpgate check --dtype bf16 --case odd " +
                 more);
  };
  EXPECT_THAT(check_on("sim", "--op swiglu").out, HasSubstr("The reference of 1 case ran on sim"));
  const Json failure =
      Json::parse(check_on("sim", "--kernel rms_norm_no_upcast --json").out)["cases"][0];
  EXPECT_EQ(failure["verdict"], "fail");
  EXPECT_EQ(failure["reference_device"], "cpu");
  // No test has a GPU.
  const Finished without = check_on("cuda", "--op swiglu");
  EXPECT_EQ(without.ending.code, 0);
  EXPECT_THAT(without.out,
              HasSubstr("The reference ran on the CPU, since cuda:0 could not be used"));
  EXPECT_THAT(check_on("gpu", "--op swiglu").err, HasSubstr("must be auto, cpu, cuda or sim"));
}

TEST_F(Check, ARecipePassesOneRoundingOrderAndNamesTheOther) {
  const Json result = report("check --op rms_norm --recipe fused", 1);
  ASSERT_EQ(result["summary"].size(), 4);
  for (const Json& line : result["summary"]) {
    const bool fused = line["kernel"] == "rms_norm_fused";
    EXPECT_EQ(line["verdict"], fused ? "pass" : "fail");
    EXPECT_EQ(line["recipe"], fused ? "fused" : "llama");
  }
  const std::string text = shell("ulpgate check --recipe fused --dtype bf16 --case normal").out;
  EXPECT_THAT(text, HasSubstr("it follows llama, which also rounds at normalised"));
  EXPECT_THAT(text, HasSubstr("both are right"));
  EXPECT_THAT(text, HasSubstr(".safetensors --recipe fused"));
  expect_all_pass("--recipe llama --kernel rms_norm_llama --approx-seed 2", 2);
  expect_all_pass("--recipe fused --op swiglu,layer_norm,rope,softmax --case normal,odd", 8);
}

TEST_F(Check, UlpRulesAndInconclusiveHaveTheirExitCodes) {
  const std::string norm = "check --op rms_norm --dtype bf16 --case normal ";
  EXPECT_EQ(report(norm + "--ulp 1", 0)["cases"][1]["max_ulp"], 1);
  EXPECT_GT(report(norm + "--exact", 1)["cases"][1]["mismatches"], 5000);
  EXPECT_EQ(report("check --op attention --dtype bf16 --case normal --recipe flash", 3)["verdict"],
            "inconclusive");
}

TEST_F(Check, TextAnswersFirstAndShowsProgress) {
  const Finished finished = shell("ulpgate check --op rms_norm,attention,swiglu_mlp --case normal");
  EXPECT_THAT(finished.out, StartsWith("PASS  12 cases."));
  EXPECT_THAT(finished.out, HasSubstr("not from a GPU"));
  EXPECT_THAT(finished.out, Not(HasSubstr("\x1b")));
  EXPECT_LE(std::ranges::count(finished.out, '\n'), 24);
  EXPECT_THAT(finished.err, HasSubstr("checked 12 of 12"));
}

TEST_F(Check, AShapeSelectsItsOpAndLargeTensorsAreSampled) {
  const Json result = report("check --shape rows=1000,n=1001 --dtype torch.float16", 0);
  std::set<std::string> ops;
  for (const Json& each : result["cases"]) {
    ops.insert(each["op"]);
  }
  ASSERT_THAT(ops, ::testing::ElementsAre("adamw", "add_rms_norm", "geglu", "layer_norm",
                                          "quantize", "rms_norm", "swiglu"));
  EXPECT_EQ(result["cases"][0]["shape"], Json({{"rows", 1000}, {"n", 1001}}));
  EXPECT_LT(result["cases"][0]["rows_with_full_budget"], 300);
}

TEST_F(Check, AKernelThatMisbehavesFailsItsOwnCaseAlone) {
  const std::map<std::string, std::string> messages = {
      {"overruns", "out-of-bounds read of 4 bytes at offset 2560"},
      {"misaligns", "misaligned read of 16 bytes"},
      {"spins", "an endless loop"},
      {"hangs_host", "hung"},
      {"adds_to_output", "depends on uninitialised memory"},
      {"skips_a_row", "NaN or infinity does not match fp64 in 80 elements"},
      {"changes_input", "changed 8 elements of its input 'x'"},
      {"crashes_host", "killed by signal 11"},
      {"overruns_from_host", "out-of-bounds write at offset 2560 of 'out'"},
      {"launches_too_much", "blockDim.x is 2048"},
      {"complains", "no attribute 'epsilon'"}};
  const Json result =
      report("check --kernel \"$kernels/misbehaving.so\" --case large_eps,odd --timeout 10", 1);
  ASSERT_EQ(result["cases"].size(), 2 * messages.size());
  for (const Json& each : result["cases"]) {
    EXPECT_EQ(each["verdict"], each["case"] == "odd" ? "pass" : "fail") << each;
    if (each["case"] != "odd") {
      EXPECT_THAT(each["message"], HasSubstr(messages.at(each["kernel"])));
    }
  }
}

TEST_F(Check, ACrashReplaysAndItsNameStaysInItsFolder) {
  const Json failure =
      report("check --kernel \"$kernels/overruns.so\" --case large_eps", 1)["cases"][0];
  EXPECT_EQ(failure["saved"], "ulpgate-failures/___one.fp32.sim-sm_90.large_eps.safetensors");
  EXPECT_THAT(shell(failure["replay"]).out, HasSubstr("out-of-bounds read"));
}

TEST_F(Check, CasesAreFittedToAKernelsLimits) {
  const Json result = report("check --kernel \"$kernels/overruns.so\" --case long,narrow", 0);
  EXPECT_EQ(result["cases"][0]["shape"]["n"], 32);
  EXPECT_EQ(result["cases"][1]["shape"]["n"], 1024);
  EXPECT_THAT(result["notes"][0], HasSubstr("2 cases resized"));
  expect_refusal("check --kernel \"$kernels/overruns.so\" --shape n=100",
                 {"n=100", "multiples of 16"});
}

TEST_F(Check, CompilesASourceFileWhateverItsName) {
  ASSERT_EQ(
      shell("cp \"$source/examples/my_norm.cu\" '$(touch oops) a,b.cu'; echo nonsense >bad.cu")
          .ending.code,
      0);
  EXPECT_EQ(report("check --kernel '$(touch oops) a,b.cu' --case odd", 0)["cases"][0]["kernel"],
            "my_norm");
  EXPECT_FALSE(std::filesystem::exists(folder.path() / "oops"));
  expect_refusal("check --kernel bad.cu", {"nvcc exited", "\nbad.cu(1)"});
}

TEST_F(Check, LibrariesThatCannotRunAreRefusedWithTheFix) {
  const auto checking = [](const std::string& name) {
    return "check --case large_eps --kernel \"$kernels/" + name + ".so\"";
  };
  expect_refusal(checking("static_runtime"), {"static_runtime.so", "-cudart=shared"});
  expect_refusal(checking("other_version"), {"ABI version 2"});
  for (const auto& [library, words] :
       std::map<std::string, std::string>{{"no_ptx", "code=compute_90"},
                                          {"relocatable", "-rdc=false"},
                                          {"lacking", "'pmevent'"}}) {
    EXPECT_THAT(report(checking(library), 2)["message"], HasSubstr(words));
  }
}

TEST_F(Check, BadUsageNamesTheItemAndWhatIsValid) {
  expect_refusal("chek", {"'chek'", "check"});
  expect_refusal("check --opp x", {"'--opp'", "--op,"});
  expect_refusal("check --op layernorm", {"'layernorm'", "rms_norm, attention, swiglu_mlp"});
  expect_refusal("check --op ''", {"--op"});
  expect_refusal("check --dtype int8", {"'int8'", "bf16"});
  expect_refusal("check --dtype e4m3", {"does not take e4m3", "fp32, fp16, bf16"});
  expect_refusal("check --arch sm_75", {"'sm_75'", "sm_80"});
  expect_refusal("check --device tpu", {"'tpu'", "sim"});
  expect_refusal("check --device cuda", {"no GPU"});
  expect_refusal("check --kernel nothing", {"'nothing'", "flash_attention"});
  expect_refusal("check --kernel flash_attention --op rms_norm", {"selects no kernel"});
  expect_refusal("check --op attention --case massive", {"'massive'", "peaked"});
  expect_refusal("check --op rms_norm,attention --case massive", {"attention selects nothing"});
  expect_refusal("check --op rms_norm --shape seq=4", {"'seq'", "rows, n"});
  expect_refusal("check --shape n=0", {"--shape n", "1 or more"});
  expect_refusal("check --shape rows=4000000000000,n=4000000000000", {"GB of memory"});
  expect_refusal("check --ulp -1", {"--ulp"});
  expect_refusal("check --ulp 1 --exact", {"--exact"});
  expect_refusal("check --recipe fused --dtype fp32", {"no recipes in fp32"});
  expect_refusal("check --allow everything", {"'everything'", "scores"});
  expect_refusal("check --set scale=-1", {"scale must be positive"});
}

TEST_F(Check, EveryHelpEndsWithAnExample) {
  for (const std::string command :
       {"", "check", "judge", "cases", "compare", "init", "selftest", "crosscheck", "bisect",
        "bench", "merge", "golden record", "golden verify", "golden diff", "history add",
        "dashboard", "runs read", "runs compare"}) {
    const Finished finished = shell("ulpgate " + command + " --help | tail -n 2");
    EXPECT_THAT(finished.out, StartsWith("Example:\n  ulpgate " + command));
  }
}

// These walk the harness's `cuda` path. The runtime is the simulator in disguise, and no GPU.
class MockGpu : public CommandLine {
 protected:
  [[nodiscard]] Finished on_gpu(const std::string& arguments) const {
    return shell("ULPGATE_SIM_ARCH=sm_86 ULPGATE_CUDA_RUNTIME=\"$mock_gpu\" " + arguments);
  }
};

TEST_F(MockGpu, IsChosenByDefaultAndNeverForAnotherArch) {
  const Json first = Json::parse(on_gpu("ulpgate check --case odd --json").out)["cases"][0];
  EXPECT_EQ(first["device"], "cuda");
  EXPECT_EQ(first["arch"], "sm_86");
  EXPECT_EQ(first["verdict"], "pass");
  const Finished other = on_gpu("ulpgate check --device cuda --arch sm_90");
  EXPECT_EQ(other.ending.code, 2);
  EXPECT_THAT(other.err, HasSubstr("this machine has sm_86"));
}

TEST_F(MockGpu, AReadPastAnInputFindsNan) {
  const Finished finished =
      on_gpu("ulpgate check --kernel \"$kernels/overruns.so\" --case large_eps");
  EXPECT_EQ(finished.ending.code, 1);
  EXPECT_THAT(finished.out, HasSubstr("NaN or infinity does not match"));
}

TEST_F(MockGpu, TheSimulatorIsNeverTakenForAGpu) {
  const Finished finished = on_gpu(
      "ULPGATE_CUDA_RUNTIME=$(ls \"$kernels\"/../../lib/ulpgate/sim/*) ulpgate check --device "
      "cuda");
  EXPECT_EQ(finished.ending.code, 2);
  EXPECT_THAT(finished.err, HasSubstr("is the simulator"));
}

TEST_F(MockGpu, CrosscheckCountsTheBitsThatDiffer) {
  const auto differing_bits = [&](const std::string& more) {
    EXPECT_EQ(on_gpu("ulpgate crosscheck --op attention --dtype fp32 --case odd --out o " + more)
                  .ending.code,
              0);
    EXPECT_THAT(shell("cat o/report.txt").out, HasSubstr("unlike sim"));
    const Json cases = Json::parse(shell("cat o/report.json").out)["cases"];
    EXPECT_EQ(cases[1]["device"], "sim");
    return cases[0]["differs_from_sim"]["bits"];
  };
  EXPECT_EQ(differing_bits(""), 0);
  EXPECT_GT(differing_bits("--approx-seed 1"), 1000);
}

}  // namespace
}  // namespace ulpgate::cli

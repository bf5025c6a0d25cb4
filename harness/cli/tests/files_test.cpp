// A user's own tensors, through `check --inputs`, `cases` and `judge`.
#include "harness/cli/tests/test_command.h"
#include "harness/tensor/formats/safetensors.h"

namespace ulpgate::cli {
namespace {

using ::testing::HasSubstr;

class Files : public CommandLine {
 protected:
  void save(const Tensors& tensors, const Metadata& metadata = {}) const {
    write_safetensors(folder.path() / "f.safetensors", tensors, metadata);
  }
};

TEST_F(Files, CasesCarryTheirOpAndAttributesAndCanBeChecked) {
  const Json written = report("cases --op attention --dtype bf16 --case peaked --out d", 0);
  ASSERT_EQ(written["files"].size(), 1);
  const std::string file = written["files"][0];
  const Metadata expected = {{"op", "attention"}, {"causal", "true"}, {"scale", "0.11"}};
  EXPECT_EQ(read_safetensors(folder.path() / file).metadata, expected);
  EXPECT_EQ(report("check --inputs " + file, 0)["cases"][0]["bias_ulp"],
            report("check --dtype bf16 --case peaked", 0)["cases"][0]["bias_ulp"]);
}

TEST_F(Files, AttributesComeFromSetThenMetadataThenDefaults) {
  // 1 / sqrt(1 + eps) is a half for an eps of 3.
  const Tensors tensors = {{"x", filled({2, 3, 8}, 1)},
                           {"weight", filled({8}, 1, Format::fp32)},
                           {"out", filled({2, 3, 8}, 0.5)}};
  save(tensors);
  EXPECT_EQ(report("judge f.safetensors", 1)["cases"][0]["attributes"]["eps"], 1e-6);
  save(tensors, {{"eps", "3"}});
  const Json passed = report("judge f.safetensors", 0)["cases"][0];
  EXPECT_EQ(passed["file"], "f.safetensors");
  EXPECT_EQ(passed["shape"]["rows"], 6);
  EXPECT_THAT(passed["message"], HasSubstr("statistics are weak"));
  EXPECT_EQ(report("judge --set eps=0 f.safetensors", 1)["cases"][0]["max_ulp"], 128);
}

TEST_F(Files, ATensorOfOneElementGivesAnAttribute) {
  save({{"x", filled({2, 8}, 1)},
        {"weight", filled({8}, 1)},
        {"out", filled({2, 8}, 0.5)},
        {"eps", filled({}, 3, Format::fp64)}});
  EXPECT_EQ(report("judge f.safetensors", 0)["cases"][0]["attributes"]["eps"], 3);
}

TEST_F(Files, NonFiniteNumbersAreStringsInJson) {
  save({{"x", filled({1, 4}, 1)},
        {"weight", filled({4}, 1)},
        {"out", filled({1, 4}, not_a_number)}});
  const Json failure = report("judge f.safetensors", 1)["cases"][0];
  EXPECT_EQ(failure["max_ulp"], "inf");
  EXPECT_EQ(failure["worst"][0]["actual"], "nan");
}

TEST_F(Files, MixedDtypesNeedAChoice) {
  save({{"x", filled({2, 8}, 1)}, {"weight", filled({8}, 1, Format::fp32)}});
  expect_refusal("check --inputs f.safetensors", {"'weight' is fp32", "--dtype"});
  EXPECT_EQ(report("check --inputs f.safetensors --dtype fp16", 0)["cases"][0]["dtype"], "fp16");
}

TEST_F(Files, BadTensorsAreRefusedByName) {
  const std::string check = "check --inputs f.safetensors";
  expect_refusal(check, {"f.safetensors", "No such file"});
  expect_refusal("judge .", {"is a folder"});
  save({{"x", filled({2, 8}, 1)}, {"weight", filled({7}, 1)}});
  expect_refusal(check, {"f.safetensors", "'weight' has shape [7]", "n is 8"});
  expect_refusal(check + " --op attention", {"no tensor named 'q'", "weight, x"});
  save({{"x", filled({2, 8}, 1)}, {"weight", filled({1, 8}, 1)}});
  expect_refusal(check + " --op rms_norm", {"'weight' has shape [1, 8]", "weight[n]"});
  save({{"x", filled({0, 8}, 1)}, {"weight", filled({8}, 1)}});
  expect_refusal(check, {"'x' has shape [0, 8]"});
  save({{"x", filled({2, 8}, 1, Format::fp64)}, {"weight", filled({8}, 1, Format::fp64)}});
  expect_refusal(check, {"does not take fp64"});
  save({{"q", filled({2, 3, 8}, 1)}, {"k", filled({2, 3, 8}, 1)}, {"v", filled({2, 3, 8}, 1)}});
  expect_refusal(check, {"'q' has shape [2, 3, 8]", "q[batch, heads, seq, dim]"});
  save({{"hidden", filled({2, 8}, 1)}});
  expect_refusal(check, {"it holds hidden", "rms_norm needs x, weight"});
  save({{"x", filled({2, 3, 8}, 1)}, {"weight", filled({8}, 1)}, {"out", filled({3, 2, 8}, 1)}});
  expect_refusal("judge f.safetensors", {"'out' has shape [3, 2, 8]"});
  for (const Shape& shape : {Shape{2, 7}, Shape{16}, Shape{2, 2, 8}, Shape{}}) {
    save({{"x", filled({2, 8}, 1)}, {"weight", filled({8}, 1)}, {"out", filled(shape, 1)}});
    expect_refusal("judge f.safetensors", {"'out' has shape " + to_string(shape)});
  }
}

TEST_F(Files, BadMetadataIsRefusedByName) {
  const Tensors tensors = {
      {"x", filled({2, 8}, 1)}, {"weight", filled({8}, 1)}, {"out", filled({2, 8}, 1)}};
  save(tensors, {{"eps", "small"}});
  expect_refusal("judge f.safetensors", {"f.safetensors", "eps must be a number"});
  save(tensors, {{"op", "rms_norm"}});
  expect_refusal("judge --op attention f.safetensors", {"'rms_norm', not for attention"});
  expect_refusal("judge --set causal=true f.safetensors", {"'causal'", "rms_norm has eps"});
  save(tensors, {{"weight_offset", "one"}});
  expect_refusal("judge f.safetensors", {"weight_offset"});
}

}  // namespace
}  // namespace ulpgate::cli

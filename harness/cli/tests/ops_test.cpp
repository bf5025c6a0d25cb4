// Features, gradients and models, end to end.
#include "harness/cli/tests/test_command.h"
#include "harness/tensor/formats/safetensors.h"

namespace ulpgate::cli {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;

class Ops : public CommandLine {
 protected:
  void save(const Tensors& tensors, const Metadata& metadata = {}) const {
    write_safetensors(folder.path() / "t.safetensors", tensors, metadata);
  }
  [[nodiscard]] Json judged(const std::string& flags, int status) const {
    return report("judge t.safetensors " + flags, status).at("cases").at(0);
  }
  /// The shape and attributes of each case, by its op and name.
  [[nodiscard]] std::map<std::string, Json> layers_of(const std::string& flags) const {
    std::map<std::string, Json> layers;
    const Json result = report("check " + flags, 0);
    for (const Json& each : result["cases"]) {
      Json& layer = layers[each["op"].get<std::string>() + " " + each["case"].get<std::string>()];
      layer = each["shape"];
      layer.update(each["attributes"]);
      layer["dtype"] = each["dtype"];
    }
    return layers;
  }
};

Tensor listed(const Shape& shape, const std::vector<double>& values, Format format = Format::bf16) {
  Tensor tensor(format, shape);
  tensor.write(0, values);
  return tensor;
}

TEST_F(Ops, AreListedWithTheirPointsRecipesAndCases) {
  EXPECT_EQ(report("ops", 0)["ops"].size(), 16);
  EXPECT_THAT(shell("ulpgate ops rope").out,
              AllOf(HasSubstr("cos[seq,pairs] fp32"), HasSubstr("eager rounds at table, terms"),
                    HasSubstr("partial_interleaved"), HasSubstr("grad_x[")));
  expect_refusal("ops gelu", {"unknown op 'gelu'", "cross_entropy"});
}

TEST_F(Ops, WholeSuiteOfBackwardKernelsPasses) {
  const Json result = report("check --backward --dtype bf16", 0);
  EXPECT_EQ(result["summary"].size(), 10);
  for (const Json& each : result["cases"]) {
    EXPECT_GE(each["outputs"].size(), 2) << each;
  }
  expect_refusal("check --backward --op rope", {"rope_fused", "backward"});
}

TEST_F(Ops, AFilesOpIsToldByItsRanksAndNames) {
  const Tensor x = filled({4, 4}, 1);
  save({{"x", x}, {"weight", filled({4}, 2)}, {"out", filled({4, 4}, 2)}});
  EXPECT_EQ(judged("", 0)["op"], "rms_norm");
  save({{"x", x}, {"weight", filled({4, 4}, 2)}, {"out", filled({4, 4}, 8)}});
  EXPECT_EQ(judged("", 0)["op"], "linear");
  const Tensor bias = filled({4}, 3);
  save({{"x", x}, {"weight", filled({4}, 2)}, {"bias", bias}, {"out", filled({4, 4}, 3)}});
  EXPECT_EQ(judged("", 0)["op"], "layer_norm");
  expect_refusal("judge t.safetensors --op rms_norm", {"'bias', which rms_norm does not take"});
}

TEST_F(Ops, AttentionsFeaturesAreReadFromAFile) {
  // All scores are equal, so each output is the mean of the values that its query sees.
  Tensors tensors = {{"q", filled({1, 2, 2, 1}, 0)},
                     {"k", filled({1, 1, 3, 1}, 0)},
                     {"v", listed({1, 1, 3, 1}, {2, 4, 12})},
                     {"out", listed({1, 2, 2, 1}, {3, 6, 3, 6})}};
  save(tensors, {{"causal", "true"}});
  EXPECT_EQ(judged("--set align=bottom_right", 0)["shape"]["kv_heads"], 1);
  EXPECT_EQ(judged("", 1)["attributes"]["align"], "top_left");
  expect_refusal("judge t.safetensors --set align=middle", {"top_left or bottom_right"});

  tensors["keep"] = listed({2, 3}, {0, 0, 0, 1, 0, 1}, Format::boolean);
  tensors["out"] = listed({1, 2, 2, 1}, {0, 7, 0, 7});
  save(tensors);
  EXPECT_EQ(judged("", 0)["max_ulp"], 0);
  tensors["keep"] = filled({2, 3}, 1);
  save(tensors);
  expect_refusal("judge t.safetensors", {"tensor 'keep' is bf16", "true means attend"});
  tensors["keep"] = filled({3, 3}, 1, Format::boolean);
  save(tensors);
  expect_refusal("judge t.safetensors", {"tensor 'keep' has shape [3, 3]"});
}

TEST_F(Ops, CrossEntropyChecksItsTargetsAndJudgesItsGradient) {
  const double loss = std::log(4);
  Tensors tensors = {{"logits", filled({1, 2, 4}, 5)},
                     {"target", listed({1, 2}, {3, 7}, Format::int32)},
                     {"out", listed({1, 2}, {loss, 0}, Format::fp32)}};
  save(tensors);
  expect_refusal("judge t.safetensors", {"t.safetensors", "target[1] is neither ignore_index"});
  EXPECT_EQ(judged("--set ignore_index=7", 0)["dtype"], "bf16");

  tensors["grad_out"] = filled({1, 2}, 4, Format::fp32);
  save(tensors, {{"ignore_index", "7"}});
  expect_refusal("judge t.safetensors", {"grad_logits"});
  tensors["grad_logits"] = listed({1, 2, 4}, {1, 1, 1, -3, 0, 0, 0, 0});
  save(tensors, {{"ignore_index", "7"}});
  EXPECT_EQ(judged("", 0)["outputs"]["grad_logits"]["max_ulp"], 0);
  tensors["grad_logits"] = listed({1, 2, 4}, {1, 1, 1, -3, 1, 1, 1, 1});
  save(tensors, {{"ignore_index", "7"}});
  EXPECT_EQ(judged("", 1)["output"], "grad_logits");
  tensors.erase("grad_out");
  save(tensors, {{"ignore_index", "7"}});
  expect_refusal("judge t.safetensors", {"'grad_logits', but no 'grad_out'"});
}

TEST_F(Ops, Fp8ScalesBroadcastAndShortAccumulatorsCanBeForbidden) {
  save({{"x", filled({2, 8}, 3, Format::e5m2)},
        {"weight", filled({3, 8}, 2, Format::e4m3)},
        {"x_scale", listed({2, 1}, {1, 2}, Format::fp32)},
        {"out", listed({2, 3}, {12, 12, 12, 24, 24, 24})}});
  EXPECT_EQ(judged("--set weight_scale=0.25", 0)["max_ulp"], 0);
  EXPECT_EQ(judged("", 1)["verdict"], "fail");

  const std::string deep = "check --op linear --case fp8_odd,fp8_deep --dtype fp32 ";
  EXPECT_EQ(report(deep + "--arch sm_89", 0)["verdict"], "pass");
  EXPECT_EQ(report(deep + "--arch sm_89 --forbid fp8_accumulator", 1)["verdict"], "fail");
  EXPECT_EQ(report(deep + "--arch sm_90 --forbid fp8_accumulator", 0)["verdict"], "pass");
}

TEST_F(Ops, CasesOfFeaturesAreWrittenOnRequestAndRunAgain) {
  const std::string cases = "cases --op softmax --dtype fp16 --out . ";
  const std::size_t plain = report(cases, 0)["files"].size();
  EXPECT_GT(report(cases + "--features mask", 0)["files"].size(), plain);
  EXPECT_EQ(report("check --inputs softmax.fp16.ragged.safetensors", 0)["cases"].size(), 1);
  const Json file = report(
      "cases --op attention --dtype bf16 --case all_features --backward --out .", 0)["files"][0];
  EXPECT_EQ(report("check --inputs " + file.get<std::string>(), 0)["cases"][0]["outputs"].size(),
            4);
  expect_refusal(cases + "--features gqa", {"unknown feature 'gqa'"});
  expect_refusal("check --op attention --shape heads=6,kv_heads=4", {"multiple of kv_heads"});
  expect_refusal("check --op rope --shape dim=8,pairs=5", {"at most half"});
}

TEST_F(Ops, AModelGivesTheOpsAndTheirShapes) {
  write_atomically(folder.path() / "m/config.json",
                   "\xef\xbb\xbf"
                   R"({"text_config": {
      "hidden_size": 64, "num_attention_heads": 8, "num_key_value_heads": 2, "head_dim": null,
      "intermediate_size": 96, "vocab_size": 101, "max_position_embeddings": 24, "limit": Infinity,
      "rms_norm_eps": 1e-05, "hidden_act": "silu", "rope_theta": 1e4, "torch_dtype": "float16"}})");
  auto layers = layers_of("--model m --tensor-parallel 2");
  EXPECT_EQ(layers["rms_norm normal"],
            Json::parse(R"({"rows":24,"n":64,"eps":1e-5,"dtype":"fp16"})"));
  EXPECT_EQ(layers["attention gqa"]["heads"], 4);
  EXPECT_EQ(layers["attention gqa"]["kv_heads"], 1);
  EXPECT_EQ(layers["linear qkv.normal"]["n"], 48);
  EXPECT_EQ(layers["swiglu_mlp normal"]["i"], 48);
  EXPECT_EQ(layers["rope normal"]["pairs"], 4);
  EXPECT_EQ(layers["cross_entropy shards"]["shards"], 2);
  EXPECT_FALSE(layers.contains("layer_norm normal"));

  layers = layers_of("--model neox-7b --op rope,layer_norm --tokens 2");
  EXPECT_EQ(layers["rope normal"]["pairs"], 16);
  EXPECT_EQ(layers["layer_norm normal"]["n"], 4096);
  EXPECT_EQ(layers_of("--model bert-large --op attention --tokens 8")["attention normal"]["causal"],
            false);

  expect_refusal("check --model m --tensor-parallel 3", {"config.json", "8 heads", "3 ranks"});
  expect_refusal("check --model bert-large --op rope", {"rope"});
  expect_refusal("check --model gpt-9", {"unknown model", "llama-8b"});
  expect_refusal("check --tensor-parallel 2", {"goes with --model"});
  write_atomically(folder.path() / "m/config.json", R"({"hidden_size": "big"})");
  expect_refusal("check --model m", {"config.json", "hidden_size"});
}

TEST_F(Ops, AModelsWindowsSinksLatentsAndExpertsAreCovered) {
  const auto layers_with = [&](const std::string& more) {
    write_atomically(folder.path() / "config.json", R"({"hidden_size": 64, "num_attention_heads": 4,
        "num_key_value_heads": 2, "intermediate_size": 96, "vocab_size": 101, "rms_norm_eps": 1e-5,
        "max_position_embeddings": 24, "hidden_act": "silu", "dtype": "bfloat16", )" +
                                                        more + "}");
    return layers_of("--model config.json");
  };
  auto layers = layers_with(R"("model_type": "gemma2", "hidden_activation": "gelu_pytorch_tanh",
      "sliding_window": 4096, "attn_logit_softcapping": 50.0)");
  EXPECT_EQ(layers["attention gqa+softcap"]["softcap"], 50);
  EXPECT_EQ(layers["attention sliding.gqa+softcap+window"]["window"], Json::parse("[12, 0]"));
  EXPECT_EQ(layers["geglu normal"]["approximate"], "tanh");
  EXPECT_EQ(layers["linear vocabulary.normal"]["n"], 101);
  EXPECT_EQ(layers["linear_cross_entropy normal"]["vocab"], 101);

  layers = layers_with(R"("model_type": "gpt_oss", "sliding_window": 8, "attention_bias": true,
      "num_local_experts": 6, "num_experts_per_tok": 3)");
  EXPECT_EQ(layers["attention sliding.gqa+sinks+window"]["window"], Json::parse("[7, 0]"));
  EXPECT_EQ(layers["linear qkv.bias"]["n"], 128);
  EXPECT_EQ(layers["moe_route normal"]["top_k"], 3);
  EXPECT_EQ(layers["grouped_linear experts_in.normal"]["groups"], 6);
  EXPECT_FALSE(layers.contains("swiglu_mlp normal"));

  layers = layers_with(R"("kv_lora_rank": 32, "qk_nope_head_dim": 16, "qk_rope_head_dim": 8,
      "v_head_dim": 16, "quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128]})");
  EXPECT_EQ(layers["attention value_dim"]["dim"], 24);
  EXPECT_EQ(layers["attention latent_decode.cross_length+gqa+value_dim"]["dim"], 40);
  EXPECT_EQ(layers["linear quantised.blocks"]["weight_block"], Json::parse("[128, 128]"));
}

TEST_F(CommandLine, RefusesAShapeWhoseGradientsCannotFit) {
  expect_refusal("check --op attention --backward --shape batch=1,heads=1,seq=100000000,dim=1",
                 {"GB of memory"});
}

}  // namespace
}  // namespace ulpgate::cli

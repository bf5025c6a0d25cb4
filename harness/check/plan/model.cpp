#include "harness/check/plan/model.h"

#include <fmt/format.h>

#include <algorithm>

#include "harness/base/error.h"
#include "harness/base/text.h"
#include "harness/check/plan/model_config.h"
#include "harness/verdict/problem/problem.h"

namespace ulpgate {
namespace {

constexpr Index usual_tokens = 2048;

const std::map<std::string, std::string>& presets() {
  static const std::map<std::string, std::string> all = {
      {"bert-large", R"({"model_type": "bert", "hidden_size": 1024, "num_attention_heads": 16,
          "intermediate_size": 4096, "vocab_size": 30522, "max_position_embeddings": 512,
          "layer_norm_eps": 1e-12, "dtype": "float16"})"},
      {"neox-7b", R"({"model_type": "gpt_neox", "hidden_size": 4096, "num_attention_heads": 32,
          "intermediate_size": 16384, "vocab_size": 50432, "max_position_embeddings": 2048,
          "layer_norm_eps": 1e-5, "rotary_pct": 0.25, "dtype": "float16"})"},
      {"llama-8b", R"({"model_type": "llama", "hidden_size": 4096, "num_attention_heads": 32,
          "num_key_value_heads": 8, "intermediate_size": 14336, "vocab_size": 128256,
          "max_position_embeddings": 8192, "rms_norm_eps": 1e-5, "hidden_act": "silu",
          "dtype": "bfloat16"})"}};
  return all;
}

Index share_of(Index size, Index ranks, std::string_view what) {
  if (size % ranks != 0) {
    throw Error(fmt::format("its {} {} cannot be divided among {} ranks", size, what, ranks));
  }
  return size / ranks;
}

class Builder {
 public:
  Builder(const ModelConfig& config, Index ranks, std::optional<Index> tokens)
      : config_(config),
        ranks_(ranks),
        hidden_(config.size({"hidden_size", "n_embd", "d_model", "dim"})),
        tokens_(tokens.value_or(std::min(
            usual_tokens, config.size({"max_position_embeddings", "n_positions"}, usual_tokens)))) {
  }

  std::vector<Layer> build() && {
    add_norm();
    add_attention();
    add_feed_forward();
    add_quantised();
    add_loss();
    return std::move(layers_);
  }

 private:
  Layer& add(const std::string& op, const std::string& tokens, Sizes shape, Settings settings = {},
             const std::string& name = "") {
    shape[tokens] = tokens_;
    return layers_.emplace_back(
        Layer{&op_named(op), name, std::move(shape), std::move(settings), {}, tokens});
  }

  Layer& add_linear(const std::string& name, Index k, Index n, bool has_bias = false) {
    Layer& layer = add("linear", "tokens", {{"k", k}, {"n", n}}, {}, name);
    layer.features = has_bias ? Features{"bias"} : Features();
    return layer;
  }

  /// By the config's word, or else by its family.
  [[nodiscard]] bool has_bias(const char* key) const {
    return config_.flag({key, "use_bias", "bias"},
                        config_.is({"bert", "electra", "gpt2", "gpt_neox", "opt", "vit"}));
  }

  void add_loss() {
    // Gemma 3's configs leave it at its default.
    const Index vocab = config_.size(
        {"vocab_size"}, config_.is({"gemma3"}) ? std::optional<Index>(262208) : std::nullopt);
    Settings settings = {{"label_smoothing", "0"}};
    add_linear("vocabulary", hidden_, (vocab + ranks_ - 1) / ranks_).width = "n";
    Layer& fused =
        add("linear_cross_entropy", "tokens", {{"k", hidden_}, {"vocab", vocab}}, settings);
    fused.width = "vocab";
    fused.note = config_.has({"final_logit_softcapping"})
                     ? "The cap on the model's logits is no op, and is left out."
                     : "";
    if (ranks_ > 1) {
      settings["shards"] = std::to_string(ranks_);
    }
    add("cross_entropy", "rows", {{"vocab", vocab}}, settings);
  }

  void add_quantised() {
    if (config_.text({"quant_method"}) == "fp8" && config_.has({"weight_block_size"})) {
      const ModelConfig::Json& block = *config_.find({"weight_block_size"});
      const std::string of_rows = "[1," + (block.is_array() ? block.back() : block).dump() + "]";
      Settings formats = {{"format", "e4m3"}, {"scale_format", "fp32"}, {"block", of_rows}};
      add("quantize", "rows", {{"n", hidden_}}, formats);
      formats.erase("block");
      formats.insert({{"x_block", of_rows}, {"weight_block", block.dump()}});
      add("linear", "tokens", {{"k", hidden_}, {"n", hidden_}}, formats, "quantised").width = "n";
    }
  }

  void add_norm() {
    const bool is_rms = config_.find({"rms_norm_eps"}) != nullptr || config_.is({"t5", "llama"});
    const double eps = config_.number(
        {"rms_norm_eps", "layer_norm_eps", "layer_norm_epsilon", "norm_eps"}, is_rms ? 1e-6 : 1e-5);
    Settings settings = {{"eps", fmt::format("{}", eps)}};
    if (is_rms && config_.is({"gemma"})) {
      settings["weight_offset"] = "1";
    }
    add(is_rms ? "rms_norm" : "layer_norm", "rows", {{"n", hidden_}}, settings);
    if (is_rms) {
      add("add_rms_norm", "rows", {{"n", hidden_}}, settings);
    }
  }

  void add_attention() {
    const Index all_heads = config_.size({"num_attention_heads", "n_head", "num_heads", "n_heads"});
    const Index all_kv_heads = config_.size({"num_key_value_heads"}, all_heads);
    if (config_.has({"kv_lora_rank"})) {
      add_latent_attention(share_of(all_heads, ranks_, "heads"));
      return;
    }
    const Index dim = config_.size({"head_dim", "d_kv"}, hidden_ / all_heads);
    if (all_heads % all_kv_heads != 0) {
      throw Error(fmt::format("its {} heads cannot share {} KV heads", all_heads, all_kv_heads));
    }
    const Index heads = share_of(all_heads, ranks_, "heads");
    // With more ranks than KV heads, each rank has a copy of one.
    const Index kv_heads =
        ranks_ % all_kv_heads == 0 ? 1 : share_of(all_kv_heads, ranks_, "KV heads");
    const bool is_encoder = config_.is({"bert", "electra", "t5", "vit"});
    const double divisor = config_.number({"query_pre_attn_scalar"}, config_.is({"t5"}) ? 1 : dim);
    Settings settings = {{"causal", is_encoder ? "false" : "true"},
                         {"scale", fmt::format("{}", 1 / std::sqrt(divisor))}};
    Sizes shape = {{"batch", 1}, {"heads", heads}};
    add_linear("qkv", hidden_, (heads + 2 * kv_heads) * dim,
               config_.flag({"qkv_bias"}, has_bias("attention_bias") || config_.is({"qwen2"})));
    add_linear("attention_out", heads * dim, hidden_, has_bias("attention_bias"));
    add("softmax", "seq", shape, settings);
    shape["dim"] = dim;
    add_rope(shape);
    if (kv_heads != heads) {
      shape["kv_heads"] = kv_heads;
    }
    if (config_.has({"attn_logit_softcapping"})) {
      settings["softcap"] = fmt::format("{}", config_.number({"attn_logit_softcapping"}));
    }
    const Features features = config_.is({"gpt_oss"}) ? Features{"sinks"} : Features();
    add("attention", "seq", shape, settings).features = features;
    if (config_.has({"sliding_window"}) && config_.flag({"use_sliding_window"}, true)) {
      // It counts the query's own key.
      const Index reach = config_.size({"sliding_window"}) - 1;
      settings["window"] = fmt::format("[{},{}]", reach, is_encoder ? reach : 0);
      add("attention", "seq", shape, settings, "sliding").features = features;
    }
  }

  /// DeepSeek's, whose keys and values come from one narrow vector for each token.
  void add_latent_attention(Index heads) {
    const Index latent = config_.size({"kv_lora_rank"});
    const Index rotated = config_.size({"qk_rope_head_dim"});
    const Index dim = config_.size({"qk_nope_head_dim"}) + rotated;
    const Index value_dim = config_.size({"v_head_dim"});
    const Index query = config_.size({"q_lora_rank"}, hidden_);
    if (config_.has({"q_lora_rank"})) {
      add_linear("q_down", hidden_, query);
    }
    add_linear("q", query, heads * dim);
    add_linear("kv_down", hidden_, latent + rotated);
    add_linear("kv_up", latent, heads * (dim - rotated + value_dim));
    add_linear("attention_out", heads * value_dim, hidden_);
    add("rope", "seq", {{"batch", 1}, {"heads", heads}, {"dim", rotated}, {"pairs", rotated / 2}},
        {{"interleaved", "true"}});
    // YaRN sharpens the scores of a stretched context.
    const double gain = 1 + 0.1 * config_.number({"mscale_all_dim"}, 0) *
                                std::log(std::max(config_.number({"factor"}, 1), 1.0));
    const Settings settings = {
        {"causal", "true"},
        {"scale", fmt::format("{}", gain * gain / std::sqrt(static_cast<double>(dim)))}};
    add("attention", "seq",
        {{"batch", 1}, {"heads", heads}, {"dim", dim}, {"value_dim", value_dim}}, settings);
    // Decoding attends to the latent vectors themselves.
    add("attention", "keys",
        {{"batch", 1},
         {"heads", heads},
         {"kv_heads", 1},
         {"seq", 1},
         {"dim", latent + rotated},
         {"value_dim", latent}},
        settings, "latent_decode");
  }

  void add_rope(Sizes shape) {
    if (config_.find({"rope_theta", "rotary_emb_base", "rotary_pct", "rotary_dim",
                      "partial_rotary_factor"}) == nullptr &&
        !config_.is({"llama"})) {
      return;
    }
    const auto dim = static_cast<double>(shape.at("dim"));
    const double rotated = config_.number(
        {"rotary_dim"}, dim * config_.number({"partial_rotary_factor", "rotary_pct"}, 1));
    shape["pairs"] = static_cast<Index>(std::min(rotated, dim)) / 2;
    const bool is_interleaved = config_.is({"gptj", "codegen", "cohere", "glm"});
    if (shape["pairs"] > 0) {
      add("rope", "seq", shape, {{"interleaved", is_interleaved ? "true" : "false"}});
    }
  }

  void add_feed_forward() {
    const Index dense = config_.size(
        {"intermediate_size", "n_inner", "d_ff", "ffn_dim", "hidden_dim"}, 4 * hidden_);
    const ModelConfig::Keys experts = {"num_local_experts", "num_experts", "n_routed_experts"};
    if (!config_.has(experts) || config_.has({"first_k_dense_replace"}) ||
        config_.has({"mlp_only_layers"})) {
      add_mlp(dense, "");
    }
    if (!config_.has(experts)) {
      return;
    }
    const Index width = config_.size({"moe_intermediate_size"}, dense);
    add_experts(config_.size(experts), width);
    if (config_.has({"shared_expert_intermediate_size"}) || config_.has({"n_shared_experts"})) {
      add_mlp(config_.size({"shared_expert_intermediate_size"},
                           width * config_.size({"n_shared_experts"}, 1)),
              "shared_expert");
    }
  }

  /// Ranks share the experts out among them.
  void add_experts(Index experts, Index width) {
    const bool is_gpt_oss = config_.is({"gpt_oss"});
    const bool renormalises = config_.flag({"norm_topk_prob"}, config_.is({"mixtral", "gpt_oss"}));
    const bool is_sigmoid = config_.text({"scoring_func"}) == "sigmoid";
    add_linear("router", hidden_, experts, is_gpt_oss);
    Layer& router =
        add("moe_route", "tokens", {{"experts", experts}},
            {{"top_k", std::to_string(config_.size({"num_experts_per_tok", "experts_per_token"}))},
             {"scoring", is_sigmoid ? "sigmoid" : "softmax"},
             {"renormalize", renormalises ? "true" : "false"}});
    if (config_.number({"n_group"}, 1) > 1 || config_.text({"topk_method"}) == "noaux_tc") {
      router.note = "The router's groups of experts and its bias are no op, and are left out.";
    }
    const Index groups = share_of(experts, ranks_, "experts");
    add("grouped_linear", "tokens", {{"groups", groups}, {"k", hidden_}, {"n", 2 * width}}, {},
        "experts_in")
        .width = "groups";
    Layer& out = add("grouped_linear", "tokens", {{"groups", groups}, {"k", width}, {"n", hidden_}},
                     {}, "experts_out");
    out.width = "groups";
    if (is_gpt_oss) {
      out.note = "The experts' biases and their clamped activation are no op, and are left out.";
    } else {
      add("swiglu", "rows", {{"n", width}}, {}, "experts");
    }
  }

  void add_mlp(Index all, const std::string& name) {
    const Index width = share_of(all, ranks_, "hidden units");
    const std::string activation = config_.text(
        {"hidden_activation", "hidden_act", "activation_function", "feed_forward_proj"});
    if (activation == "silu" || activation == "swish" || activation == "swiglu") {
      add("swiglu", "rows", {{"n", width}}, {}, name);
      add("swiglu_mlp", "tokens", {{"h", hidden_}, {"i", width}}, {}, name);
      return;
    }
    // Every Gemma has the tanh form, whatever its config says.
    if (config_.is({"gemma"}) || activation == "gated-gelu" || activation == "geglu") {
      add("geglu", "rows", {{"n", width}},
          {{"approximate", activation == "geglu" ? "none" : "tanh"}}, name);
    }
    add_linear(name.empty() ? "mlp_in" : name + "_in", hidden_, width, has_bias("mlp_bias"));
    add_linear(name.empty() ? "mlp_out" : name + "_out", width, hidden_, has_bias("mlp_bias"));
  }

  const ModelConfig& config_;
  Index ranks_;
  Index hidden_;
  Index tokens_;
  std::vector<Layer> layers_;
};

}  // namespace

Model read_model(const std::string& name, Index ranks, std::optional<Index> tokens) {
  std::error_code ignored;
  const bool is_preset = presets().contains(name);
  if (!is_preset && !std::filesystem::exists(name, ignored)) {
    throw Error(fmt::format("unknown model '{}'. Give a config.json, or one of {}.", name,
                            join(presets(), [](const auto& each) { return each.first; })));
  }
  const Path path = !is_preset && std::filesystem::is_directory(name, ignored)
                        ? Path(name) / "config.json"
                        : Path(name);
  const std::string text = is_preset ? presets().at(name) : read_text(path);
  try {
    const ModelConfig config(text);
    const std::optional<Format> dtype = parse_format(config.text({"dtype", "torch_dtype"}));
    const bool is_tested = dtype && std::ranges::count(suite_dtypes, *dtype) > 0;
    return {Builder(config, ranks, tokens).build(), is_tested ? dtype : std::nullopt};
  } catch (const Error& error) {
    throw Error(path.string() + ": " + error.what());
  }
}

}  // namespace ulpgate

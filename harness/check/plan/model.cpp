#include "harness/check/plan/model.h"

#include <fmt/format.h>
#include <re2/re2.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "harness/base/error.h"
#include "harness/base/json_text.h"
#include "harness/base/text.h"
#include "harness/verdict/problem/problem.h"

namespace ulpgate {
namespace {

using Json = nlohmann::json;
using Keys = std::initializer_list<const char*>;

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

/// Models name one thing in several ways, and write null for a default.
class Config {
 public:
  explicit Config(std::string text) {
    static const RE2 not_json(R"(([:,\[]\s*)-?(NaN|Infinity))");
    RE2::GlobalReplace(&text, not_json, R"(\1null)");
    json_ = parse_json<Json>(text, /*may_throw=*/false);
    if (!json_.is_object()) {
      throw Error("it is not a JSON object, as a config.json is");
    }
    for (const char* key : {"text_config", "rope_parameters"}) {
      if (const Json* inner = find({key}); inner != nullptr && inner->is_object()) {
        json_.update(Json(*inner));
      }
    }
  }

  [[nodiscard]] const Json* find(Keys keys) const {
    for (const char* key : keys) {
      if (json_.contains(key) && !json_[key].is_null()) {
        return &json_[key];
      }
    }
    return nullptr;
  }
  [[nodiscard]] std::string text(Keys keys) const {
    const Json* value = find(keys);
    return value != nullptr && value->is_string() ? value->get<std::string>() : "";
  }
  [[nodiscard]] double number(Keys keys, std::optional<double> otherwise = {}) const {
    const Json* value = find(keys);
    if (value == nullptr && otherwise) {
      return *otherwise;
    }
    if (value == nullptr || !value->is_number() || *value < 0) {
      throw Error(fmt::format("it needs a number of 0 or more for {}", *keys.begin()));
    }
    return value->get<double>();
  }
  [[nodiscard]] Index size(Keys keys, std::optional<Index> otherwise = {}) const {
    const double value = number(keys, otherwise);
    if (value < 1 || value > 1e8 || value != std::round(value)) {
      throw Error(fmt::format("its {} is {}, which is no size", *keys.begin(), value));
    }
    return static_cast<Index>(value);
  }
  /// Whether `model_type` has one of these in it.
  [[nodiscard]] bool is(Keys families) const {
    return std::ranges::any_of(families, [type = text({"model_type"})](const char* family) {
      return type.find(family) != std::string::npos;
    });
  }

 private:
  Json json_;
};

Index share_of(Index size, Index ranks, std::string_view what) {
  if (size % ranks != 0) {
    throw Error(fmt::format("its {} {} cannot be divided among {} ranks", size, what, ranks));
  }
  return size / ranks;
}

class Builder {
 public:
  Builder(const Config& config, Index ranks, std::optional<Index> tokens)
      : config_(config),
        ranks_(ranks),
        hidden_(config.size({"hidden_size", "n_embd", "d_model", "dim"})),
        tokens_(tokens.value_or(std::min(
            usual_tokens, config.size({"max_position_embeddings", "n_positions"}, usual_tokens)))) {
  }

  std::vector<Layer> build() && {
    add_norm();
    add_attention();
    add_mlp();
    Settings loss = {{"label_smoothing", "0"}};
    if (ranks_ > 1) {
      loss["shards"] = std::to_string(ranks_);
    }
    add("cross_entropy", "rows", {{"vocab", config_.size({"vocab_size"})}}, loss);
    return std::move(layers_);
  }

 private:
  void add(const std::string& op, const std::string& tokens, Sizes shape, Settings settings = {},
           const std::string& name = "") {
    shape[tokens] = tokens_;
    layers_.push_back({&op_named(op), name, std::move(shape), std::move(settings), tokens});
  }

  void add_linear(const std::string& name, Index k, Index n) {
    add("linear", "tokens", {{"k", k}, {"n", n}}, {}, name);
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
  }

  void add_attention() {
    const Index all_heads = config_.size({"num_attention_heads", "n_head", "num_heads", "n_heads"});
    const Index all_kv_heads = config_.size({"num_key_value_heads"}, all_heads);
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
    const Settings settings = {{"causal", is_encoder ? "false" : "true"},
                               {"scale", fmt::format("{}", 1 / std::sqrt(divisor))}};
    Sizes shape = {{"batch", 1}, {"heads", heads}};
    add_linear("qkv", hidden_, (heads + 2 * kv_heads) * dim);
    add_linear("attention_out", heads * dim, hidden_);
    add("softmax", "seq", shape, settings);
    shape["dim"] = dim;
    add_rope(shape);
    if (kv_heads != heads) {
      shape["kv_heads"] = kv_heads;
    }
    add("attention", "seq", shape, settings);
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

  void add_mlp() {
    const Index all = config_.size(
        {"intermediate_size", "n_inner", "d_ff", "ffn_dim", "hidden_dim"}, 4 * hidden_);
    const Index width = share_of(all, ranks_, "hidden units");
    const std::string activation =
        config_.text({"hidden_activation", "hidden_act", "activation_function"});
    if (activation == "silu" || activation == "swish" || activation == "swiglu") {
      add("swiglu", "rows", {{"n", width}});
      add("swiglu_mlp", "tokens", {{"h", hidden_}, {"i", width}});
    } else {
      add_linear("mlp_in", hidden_, width);
      add_linear("mlp_out", width, hidden_);
    }
  }

  const Config& config_;
  Index ranks_;
  Index hidden_;
  Index tokens_;
  std::vector<Layer> layers_;
};

/// In multiply-adds on tensor cores, of which the simulator does some hundreds in the time that one
/// element takes.
double work_of(const Layer& layer) {
  const Op& op = *layer.op;
  const Shape first = shape_of(op.inputs.front().dimensions, layer.shape);
  const auto elements = static_cast<double>(Tensor(Format::fp32, first, nullptr).size());
  return 200 * elements +
         (op.flops == nullptr ? 0 : op.flops(layer.shape, {{"causal", false}}) / 2);
}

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
    const Config config(text);
    const std::optional<Format> dtype = parse_format(config.text({"dtype", "torch_dtype"}));
    const bool is_tested = dtype && std::ranges::count(suite_dtypes, *dtype) > 0;
    return {Builder(config, ranks, tokens).build(), is_tested ? dtype : std::nullopt};
  } catch (const Error& error) {
    throw Error(path.string() + ": " + error.what());
  }
}

void cut_for_simulator(std::vector<Layer>& layers, std::vector<std::string>& notes) {
  constexpr double max_work = 2e9;
  constexpr Index fewest_tokens = 16;
  bool has_cut = false;
  for (Layer& layer : layers) {
    for (Index& tokens = layer.shape.at(layer.tokens);
         tokens >= 2 * fewest_tokens && work_of(layer) > max_work;) {
      tokens /= 2;
      has_cut = true;
    }
  }
  if (has_cut) {
    notes.emplace_back(
        "On the simulator, the model's larger ops get fewer tokens. --tokens N sets them.");
  }
}

}  // namespace ulpgate

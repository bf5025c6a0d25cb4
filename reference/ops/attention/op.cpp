// Attention's signature, and what each feature adds to it.
#include <algorithm>
#include <numeric>

#include "reference/arithmetic/replay.h"
#include "reference/ops/attention/parts.h"
#include "reference/ops/common/masks.h"

namespace ulpgate::attention {
namespace {

using Names = std::vector<std::string>;
using Kind = Attribute::Kind;

/// A masked value that is not finite stays, since it spoils the result.
void drop_keys_ahead(Slice& in) {
  const Index keys = in["k"].rows();
  const Index seen = std::clamp<Index>(in.positions.back() + causal_shift(in) + 1, 1, keys);
  const auto is_finite_beyond = [&](const char* name) {
    return are_finite(row_range(in[name], seen, keys - seen));
  };
  if (seen < keys && in.flag("causal") && !in.has("keep") && !in.has("bias") &&
      !in.is("empty_rows", "unmasked") && is_finite_beyond("v") &&
      (!in.has("grad_out") || is_finite_beyond("k"))) {
    in.inputs["k"] = row_range(in["k"], 0, seen);
    in.inputs["v"] = row_range(in["v"], 0, seen);
  }
}

std::vector<Case> cases(Format dtype) {
  std::vector<Case> all = basic_cases(dtype);
  std::ranges::move(feature_cases(), std::back_inserter(all));
  return all;
}

std::vector<SizeSweep> sweeps() {
  std::vector<SizeSweep> all = basic_sweeps();
  std::ranges::move(feature_sweeps(), std::back_inserter(all));
  return all;
}

void settle(Sizes& sizes) {
  if (sizes.contains("kv_heads")) {
    sizes["kv_heads"] = std::gcd(sizes.at("heads"), sizes.at("kv_heads"));
  }
}

void settle_with_own_keys(Sizes& sizes) {
  settle(sizes);
  sizes["key_tokens"] = sizes.at("tokens");
}

/// As FlashAttention counts them: a causal mask spares half of a square. Sequences count as equal,
/// and a cache as full.
double flops(const Sizes& sizes, const Attributes& attributes) {
  const auto size = [&](const char* name, double otherwise = 0) {
    return sizes.contains(name) ? static_cast<double>(sizes.at(name)) : otherwise;
  };
  const double seq = size("seq", size("tokens") / size("batch"));
  const double keys =
      size("keys", size("page_size", 1) *
                       size("max_pages", size("key_tokens", seq * size("batch")) / size("batch")));
  double scores = seq * keys;
  if (const Slice given{{}, attributes, {}}; given.flag("causal")) {
    const double triangle = std::min(seq, keys) * std::min(seq, keys) / 2;
    const bool sees_the_rest = given.is("align", "bottom_right") ? keys > seq : seq > keys;
    scores = sees_the_rest ? scores - triangle : triangle;
  }
  return 2 * size("batch") * size("heads") * scores *
         (size("dim") + size("value_dim", size("dim")));
}

/// A mask of the dtype's lowest number hides a key no better than -1e9 does, but a row that has
/// nothing else would overflow in the replays.
void limit_bias(Slice& in) {
  constexpr double lowest = -1e9;
  if (in.has("bias")) {
    const Array is_low =
        equal(abs(in["bias"] - lowest), lowest - in["bias"]) - equal(in["bias"], -infinity);
    in.inputs["bias"] = where(is_low, lowest, in["bias"]);
  }
}

/// `along` names the dimensions in which it has size 1. Its gradient is then a sum over those.
void broadcast_bias(Op& op, const std::string& along) {
  for (std::string& name :
       std::span(std::ranges::find(op.inputs, "bias", &Input::name)->dimensions).first(3)) {
    name = along.find(name) == std::string::npos ? name : "1";
  }
  for (Gradient& each : op.backward.gradients) {
    if (each.input == "bias" && along != "none") {
      each = {"bias",       summed_grad_bias, each.mistakes, bias_statistics(),
              Role::shared, each.is_optional};
    }
  }
}

void adapt(Op& op, const Slice& given) {
  std::erase_if(op.backward.gradients, [&](const Gradient& each) {
    return given.is(each.input + "_gradient", "ignored");
  });
  if (given.has("bias_broadcast") && op.features.contains("bias")) {
    broadcast_bias(op, given.word("bias_broadcast"));
  }
  if (!given.is("layout", "bshd") || op.features.contains("varlen")) {
    return;
  }
  for (Input& input : std::span(op.inputs).first(op.features.contains("paged") ? 1 : 3)) {
    std::swap(input.dimensions[1], input.dimensions[2]);
  }
  std::swap(op.output_dimensions[1], op.output_dimensions[2]);
  op.row_axes.insert(op.row_axes.end(), {{"seq"}, {"keys"}});
  op.backward.joint = nullptr;
}

/// The dimensions of q, and those of k, but for the last.
std::pair<Names, Names> rows_of(const Features& features) {
  const std::string heads = features.contains("gqa") ? "kv_heads" : "heads";
  Names queries = {"batch", "heads", "seq"};
  Names keys = {"batch", heads, features.contains("cross_length") ? "keys" : "seq"};
  if (features.contains("varlen")) {
    queries = {"tokens", "heads"};
    keys = {"key_tokens", heads};
  }
  return {queries, features.contains("paged") ? Names{"pages", "page_size", heads} : keys};
}

Names with_last(Names dimensions, const std::string& last) {
  dimensions.push_back(last);
  return dimensions;
}

void add_optional_gradient(Op& op, Gradient gradient) {
  op.attributes.push_back(
      {gradient.input + "_gradient", Kind::word, nullptr, {"judged", "ignored"}});
  gradient.is_optional = true;
  op.backward.gradients.push_back(std::move(gradient));
}

void add_score_features(Op& op, const Features& features) {
  const Names scores = {"batch", "heads", "seq",
                        features.contains("cross_length") ? "keys" : "seq"};
  if (features.contains("mask")) {
    op.inputs.push_back({"keep", scores, Role::per_row, Holds::flags, true});
  }
  if (features.contains("cross_length") || features.contains("paged")) {
    op.attributes.push_back(
        {"align", Kind::word, always("top_left"), {"top_left", "bottom_right"}});
  }
  if (features.contains("window")) {
    op.attributes.push_back({"window", Kind::bounds, always(IntegerPair{-1, -1})});
    op.attributes.push_back({"window_start", Kind::word, nullptr, {"inclusive", "exclusive"}});
  }
  if (features.contains("softcap")) {
    op.attributes.push_back({"softcap", Kind::non_negative, always(0.0)});
    op.points.push_back({.name = approximate_tanh_point, .allowed_by_default = false});
  }
  if (features.contains("bias")) {
    op.inputs.push_back({"bias", scores, Role::per_row, Holds::tested_dtype, true});
    op.precompute = features.contains("lse") ? nullptr : limit_bias;
    op.attributes.push_back({"bias_broadcast",
                             Kind::word,
                             nullptr,
                             {"none", "batch", "heads", "seq", "batch+heads", "batch+seq",
                              "heads+seq", "batch+heads+seq"}});
    add_optional_gradient(op, {"bias", grad_bias, [](const Setting& setting) {
                                 return optional_gradient_mistakes(setting, "bias");
                               }});
  }
  if (features.contains("alibi")) {
    op.inputs.push_back({"alibi_slopes", {"heads"}, Role::per_row, Holds::fp32});
  }
  if (features.contains("sinks")) {
    op.inputs.push_back({"sinks", {"heads"}, Role::per_row});
    add_optional_gradient(
        op, {"sinks", grad_sinks,
             [](const Setting& setting) { return optional_gradient_mistakes(setting, "sinks"); },
             sink_statistics(), Role::shared});
  }
}

void add_lse(Op& op, bool is_packed) {
  const Names rows = is_packed ? Names{"heads", "tokens"} : Names{"batch", "heads", "seq"};
  op.more_outputs.push_back({"lse", rows, Holds::fp32, lse, lse_mistakes});
  op.attributes.push_back({"lse_base", Kind::word, nullptr, {"e", "2"}});
  op.attributes.push_back({"empty_lse", Kind::word, nullptr, {"-inf", "inf"}});
}

Array offsets_of_cache(const Slice& in) {
  const Array& lengths = in["seq_lens"];
  Array offsets(1, lengths.size() + 1, 0);
  std::partial_sum(lengths.data(), lengths.data() + lengths.size(), &offsets[1]);
  return offsets;
}

void add_sequences(Op& op, const Features& features) {
  const bool is_paged = features.contains("paged");
  if (features.contains("varlen")) {
    op.inputs.push_back({"cu_seqlens_q", {"batch+1"}, Role::shared, Holds::int32});
    op.inputs.push_back({"cu_seqlens_k",
                         {"batch+1"},
                         Role::shared,
                         Holds::int32,
                         false,
                         is_paged ? offsets_of_cache : nullptr});
    op.row_axes = {{"tokens", "seq", "batch", "cu_seqlens_q"},
                   {"key_tokens", "keys", "batch", "cu_seqlens_k"}};
    if (!is_paged && !features.contains("cross_length")) {
      op.size_rule.settle = settle_with_own_keys;
      op.size_rule.text += ", and key_tokens is tokens without the feature cross_length";
    }
  }
  if (is_paged) {
    op.inputs.push_back({"block_table", {"batch", "max_pages"}, Role::shared, Holds::int32});
    op.inputs.push_back({"seq_lens", {"batch"}, Role::shared, Holds::int32});
    op.row_axes.push_back({"page_size", "keys", "batch", "", "block_table", "seq_lens"});
    op.backward.gradients.clear();
  }
}

}  // namespace

std::vector<std::string> offers() {
  return {"gqa",   "mask",  "cross_length", "window",    "softcap", "bias",
          "alibi", "sinks", "lse",          "value_dim", "varlen",  "paged"};
}

std::vector<Features> clashes() {
  return {{"mask", "varlen"}, {"bias", "varlen"}, {"mask", "paged"}, {"bias", "paged"}};
}

AttributeValue default_scale(const Sizes& sizes) {
  return 1 / std::sqrt(static_cast<double>(sizes.at("dim")));
}

}  // namespace ulpgate::attention

namespace ulpgate {

Op attention_op(const Features& features) {
  using namespace attention;
  const auto [queries, keys] = rows_of(features);
  const std::string value_dim = features.contains("value_dim") ? "value_dim" : "dim";
  const bool has_plain_groups = std::ranges::includes(
      Features{"mask", "cross_length", "window", "softcap", "alibi"}, features);
  Op op = {
      .name = "attention",
      .meaning = "softmax(scale · q kᵀ) v; a row with no key gives zeros",
      .offers = offers(),
      .clashes = clashes(),
      .inputs = {{"q", with_last(queries, "dim"), Role::per_row},
                 {"k", with_last(keys, "dim"), Role::per_group},
                 {"v", with_last(keys, value_dim), Role::per_group}},
      .output_dimensions = with_last(queries, value_dim),
      .size_rule = {.followers = {{"kv_heads", "heads"},
                                  {"keys", "seq"},
                                  {"key_tokens", "tokens"},
                                  {"value_dim", "dim"}},
                    .settle = settle,
                    .text = "heads is a multiple of kv_heads",
                    .batch = Names{"batch", "heads"}},
      .attributes = {{"causal", Kind::flag, always(false)},
                     {"scale", Kind::positive, default_scale},
                     empty_rows_attribute(),
                     {"layout", Kind::word, nullptr, {"bhsd", "bshd"}}},
      .points = {{"weights"},
                 {"summands"},
                 {.name = "probabilities", .instead_of = "weights"},
                 {.name = "scores", .allowed_by_default = false},
                 {.name = "tf32", .allowed_by_default = false},
                 {.name = partial_sums_point, .allowed_by_default = false}},
      .recipes = {{"math", {}},
                  {"flash", {"weights"}},
                  {"eager", {"scores", "probabilities"}},
                  {"", {"weights", "summands"}},
                  {"", {"probabilities"}}},
      .formula = out,
      .cases = cases,
      .case_with = case_with,
      .sweeps = sweeps(),
      .mistakes = mistakes,
      .precedents = {{"tf32", "Triton's tl.dot, and cuBLAS where PyTorch's allow_tf32 is set"},
                     {"scores", "attention written with matmul and softmax in PyTorch"},
                     {"empty_rows_unmasked", "cuDNN's attention"},
                     {approximate_tanh_point, "FlashAttention and FlashInfer"},
                     {"window_start", "Hugging Face's sliding_window"},
                     {"lse_base", "FlashInfer"},
                     {"empty_lse", "FlashAttention 2"},
                     {"shifted_lse", "FlashAttention 2"}},
      .backward = {.gradients = {{"q", grad_q, gradient_mistakes},
                                 {"k", grad_k, gradient_mistakes, key_statistics()},
                                 {"v", grad_v, gradient_mistakes, key_statistics()}},
                   .points = {{"output"}, {"grad_probabilities"}, {"grad_scores"}, {"grad_heads"}},
                   .orders = {{"weights", "output", "grad_scores", "grad_heads"},
                              {"weights", "grad_probabilities", "grad_heads"},
                              {"output"}},
                   .smaller = {{"long", {{"seq", 531}, {"dim", 16}}},
                               {"long_causal", {{"seq", 1031}, {"dim", 8}}},
                               {"sink", {{"seq", 261}}},
                               {"alibi_long", {{"seq", 531}}},
                               {"varlen_lopsided", {{"tokens", 400}, {"key_tokens", 400}}},
                               {"many_heads", {{"heads", 259}}},
                               {"many_batches", {{"batch", 259}}}},
                   .left_out = {"v_huge"},
                   .more_cases = backward_only_cases(),
                   .joint = has_plain_groups ? joint : nullptr},
      .golden_cases = {{"normal", {{"heads", 1}}},
                       {"causal", {{"heads", 1}}},
                       {"peaked", {{"heads", 1}, {"dim", 32}}},
                       {"sink", {}},
                       {"short", {}},
                       {"odd", {}},
                       {"odd_causal", {}},
                       {"dim_128", {{"heads", 1}}}},
      .bench_sizes = {{"batch", 1}, {"heads", 16}, {"seq", 2048}, {"dim", 128}},
      .flops = flops,
      .trim = drop_keys_ahead,
      .ignored_rows = ignored_empty_rows,
      .adapt = adapt,
  };
  add_score_features(op, features);
  if (features.contains("lse")) {
    add_lse(op, features.contains("varlen"));
  }
  add_sequences(op, features);
  if (features.contains("sinks") || features.contains("paged")) {
    op.points.push_back({"partial_outputs"});
  }
  return op;
}

}  // namespace ulpgate

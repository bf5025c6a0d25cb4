// Attention's plain stress cases, and those of gqa, mask and cross_length.
#include <algorithm>

#include "reference/cases/fillers.h"
#include "reference/ops/attention/parts.h"

namespace ulpgate::attention {
namespace {

/// Large partial sums with a small result.
double cancelling_halves(const Draw& d) {
  return d.normal() + (d.position < d.length / 2 ? 8 : -8);
}

/// Scores that rise with the key, so that the running maximum changes in every block.
double rising_keys(const Draw& d) {
  return 2 * (static_cast<double>(d.position) + d.uniform()) / static_cast<double>(d.length) - 1;
}

/// The first key takes nearly all the weight, as an attention sink does.
double sink_keys(const Draw& d) {
  return d.col == 0 && d.position == 0 ? 16 : d.normal() / 4;
}

/// With nothing at the sink, the output is about exp(-gap), and an error in the scale or in the
/// exponential's base grows by the gap.
double empty_at_sink(const Draw& d) {
  return d.position == 0 ? 0 : 2 + d.normal();
}

/// With a common channel in q, late keys score far above the others. A maximum that takes them in
/// where they are hidden, or a mask that only lowers them, then shows.
double large_late_keys(const Draw& d) {
  if (d.col > 0) {
    return d.normal();
  }
  return is_late_key(d.position, d.length) ? 320 : 0;
}

double repeated_token(const Draw& d) {
  return d.at(d.row - d.position, d.col).normal();
}

double two_valued(const Draw& d) {
  return d.uniform() < 0.5 ? 0.3 : -0.7;
}

std::map<std::string, Filler> all_three(const Filler& filler) {
  return {{"q", filler}, {"k", filler}, {"v", filler}};
}

std::vector<Case> mask_and_head_cases() {
  using enum Purpose;
  const Attributes causal = {{"causal", true}};
  const Attributes top_left = {{"causal", true}, {"align", "top_left"}};
  const Attributes bottom_right = {{"causal", true}, {"align", "bottom_right"}};
  const Sizes small = {{"batch", 3}, {"seq", 77}, {"dim", 24}};
  const Features cross = {"cross_length"};
  const Filler right = padding_mask(false);
  return {
      {"gqa",
       typical,
       {{"batch", 2}, {"heads", 6}, {"kv_heads", 2}, {"seq", 37}, {"dim", 32}},
       {},
       causal,
       {"gqa"}},
      {"gqa_full",
       typical,
       {{"heads", 4}, {"kv_heads", 2}, {"seq", 70}, {"dim", 16}},
       {},
       {},
       {"gqa"}},
      {"one_kv_head",
       sizes,
       {{"batch", 2}, {"heads", 5}, {"kv_heads", 1}, {"seq", 19}},
       {},
       {},
       {"gqa"}},
      {"padded", values, small, {{"keep", right}}, {}, {"mask"}},
      {"padded_left", values, small, {{"keep", padding_mask(true)}}, causal, {"mask"}},
      {"ragged", values, {{"seq", 150}, {"dim", 16}}, {{"keep", ragged_mask}}, {}, {"mask"}},
      {"padded_low_scores",
       values,
       {{"batch", 2}, {"seq", 40}},
       {{"q", with_common_channel(320)}, {"k", with_common_channel(-320)}, {"keep", right}},
       {},
       {"mask"}},
      {"padded_large_hidden",
       values,
       {{"seq", 90}, {"dim", 32}},
       {{"q", with_common_channel(320)}, {"k", large_late_keys}, {"keep", early_keys_mask}},
       {},
       {"mask"}},
      {"cross", typical, {{"seq", 37}, {"keys", 150}}, {}, {}, cross},
      {"more_keys", values, {{"seq", 70}, {"keys", 201}, {"dim", 16}}, {}, bottom_right, cross},
      {"more_keys_top_left",
       values,
       {{"seq", 70}, {"keys", 131}, {"dim", 16}},
       {},
       top_left,
       cross},
      {"fewer_keys", values, {{"seq", 150}, {"keys", 67}, {"dim", 16}}, {}, bottom_right, cross},
      {"fewer_keys_top_left",
       values,
       {{"seq", 131}, {"keys", 37}, {"dim", 16}},
       {},
       top_left,
       cross},
      {"decode", sizes, {{"seq", 1}, {"keys", 2075}, {"dim", 32}}, {}, bottom_right, cross},
      {"gqa_decode",
       sizes,
       {{"batch", 2}, {"heads", 42}, {"kv_heads", 2}, {"seq", 1}, {"keys", 133}, {"dim", 16}},
       {},
       bottom_right,
       {"gqa", "cross_length"}},
      {"all_features",
       sizes,
       {{"batch", 2}, {"heads", 4}, {"kv_heads", 2}, {"seq", 21}, {"keys", 75}, {"dim", 16}},
       {{"keep", ragged_mask}},
       bottom_right,
       {"gqa", "mask", "cross_length"}},
  };
}

std::vector<Case> plain_cases(Format dtype) {
  using enum Purpose;
  const Attributes causal = {{"causal", true}};
  // As far from any value of the dtype as can be, for kernels that round the scale.
  const double awkward_scale = (1 + 0.45 * power_of_two(-layout(dtype).fraction_bits)) / 8;
  const double gap = dtype == Format::fp16 ? 8 : 24;  // exp(-gap) is a normal number
  return {
      {"normal",
       typical,
       {{"batch", 1}, {"heads", 2}, {"seq", 128}, {"dim", 64}},
       all_three(normal())},
      {"causal", typical, {}, {}, causal},
      {"peaked",
       values,
       {},
       {{"q", normal(3)}, {"k", normal(3)}},
       {{"causal", true}, {"scale", 0.11}}},
      {"flat",
       values,
       {{"seq", 100}},
       {{"q", normal(0.01)}, {"k", normal(0.01)}, {"v", normal(1, 2)}}},
      {"v_offset", values, {}, {{"v", normal(1, 8)}}},
      {"v_tiny", values, {}, {{"v", normal(1e-4)}}, causal},
      {"v_huge", values, {{"heads", 1}}, {{"q", normal(0.1)}, {"v", normal(1000, 4000)}}},
      {"high_scores", values, {}, {{"q", with_common_channel(32)}, {"k", with_common_channel(32)}}},
      {"low_scores",
       values,
       {},
       {{"q", with_common_channel(320)}, {"k", with_common_channel(-320)}},
       causal},
      {"cancelling", values, {{"seq", 256}}, {{"q", normal(0.1)}, {"v", cancelling_halves}}},
      {"awkward_scale",
       values,
       {},
       {{"q", with_common_channel(gap / 2)}, {"k", sink_keys}, {"v", empty_at_sink}},
       {{"scale", awkward_scale}}},
      {"sink",
       values,
       {{"heads", 1}, {"seq", 517}, {"dim", 16}},
       {{"q", with_common_channel(4)}, {"k", sink_keys}, {"v", normal(1, 2)}}},
      {"constant", values, {{"heads", 1}, {"seq", 200}}, all_three(constant(0.7)), causal},
      {"two_valued", values, {{"heads", 1}}, all_three(two_valued)},
      {"sparse", values, {{"heads", 1}}, all_three([](const Draw& d) { return d.sparse(0.05); })},
      {"sorted",
       values,
       {{"heads", 1}, {"seq", 200}},
       {{"q", normal(0.5, 1)}, {"k", rising_keys}, {"v", rising_keys}}},
      {"heavy_tailed",
       values,
       {{"heads", 1}},
       all_three([](const Draw& d) { return d.heavy_tailed(100); }),
       causal},
      {"repeated", values, {{"seq", 77}}, all_three(repeated_token)},
      {"short", sizes, {{"batch", 3}, {"heads", 5}, {"seq", 2}}, {}, causal},
      {"odd", sizes, {{"batch", 2}, {"heads", 3}, {"seq", 37}, {"dim", 40}}},
      {"odd_causal", sizes, {{"seq", 131}, {"dim", 17}}, {}, causal},
      {"dim_128", sizes, {{"seq", 81}, {"dim", 128}}, {}, causal},
      {"wide", sizes, {{"heads", 1}, {"seq", 19}, {"dim", 1032}}},
      {"long", sizes, {{"heads", 1}, {"seq", 2075}, {"dim", 32}}, {{"v", normal(1, 1)}}},
      {"long_causal", sizes, {{"heads", 1}, {"seq", 4133}, {"dim", 16}}, {}, causal},
      {"many_heads", sizes, {{"heads", 1031}, {"seq", 3}, {"dim", 8}}},
      {"many_batches", sizes, {{"batch", 1031}, {"heads", 1}, {"seq", 5}, {"dim", 8}}, {}, causal},
      // A key that pads the last tile scores 0, far above all the real ones.
      {"low_scores_odd",
       values,
       {{"heads", 1}, {"seq", 77}},
       {{"q", with_common_channel(640)}, {"k", with_common_channel(-640)}}},
      {"large_hidden",
       values,
       {{"heads", 1}, {"seq", 150}, {"dim", 32}},
       {{"q", with_common_channel(320)}, {"k", large_late_keys}},
       causal},
  };
}

}  // namespace

Filler with_common_channel(double value) {
  return [=](const Draw& d) { return d.col == 0 ? value : d.normal(); };
}

std::vector<Case> basic_cases(Format dtype) {
  std::vector<Case> all = plain_cases(dtype);
  std::ranges::move(mask_and_head_cases(), std::back_inserter(all));
  return all;
}

std::vector<Case> backward_only_cases() {
  using enum Purpose;
  const Sizes longer = {{"heads", 1}, {"seq", 384}, {"dim", 16}};
  return {
      {"qk_offset", values, {}, {{"q", normal(1, 4)}, {"k", normal(1, 4)}}},
      // Large partial sums with a small result, over the keys and then over the queries.
      {"cancelling_keys",
       values,
       longer,
       {{"q", normal(0.1)}, {"k", normal(1, 4)}, {"v", cancelling_halves}}},
      {"cancelling_queries",
       values,
       longer,
       {{"q", normal(0.25, 2)}, {"k", normal(0.1)}, {"grad_out", cancelling_halves}}},
  };
}

std::vector<SizeSweep> basic_sweeps() {
  // With a mean in v, a key that is dropped or added changes the whole row.
  const auto both_masks = [](const std::string& prefix, const Sizes& sizes,
                             const Features& features) {
    const Case full = {.name = prefix,
                       .sizes = sizes,
                       .fillers = {{"v", normal(1, 1)}, {"keep", ragged_mask}},
                       .attributes = {{"scale", 0.3}},
                       .features = features};
    Case causal = full;
    causal.attributes["causal"] = true;
    if (features.contains("cross_length")) {
      causal.attributes["align"] = "bottom_right";
    }
    return std::vector{full, causal};
  };
  const Sizes narrow = {{"heads", 1}, {"dim", 16}};
  const Sizes grouped = {{"heads", 2}, {"kv_heads", 2}, {"seq", 19}, {"dim", 16}};
  const Sizes cross = {{"heads", 1}, {"keys", 128}, {"dim", 16}};
  return {{"seq", {1024, 4096}, {256, 2048}, both_masks("", narrow, {}), "heads", 64},
          {"dim",
           {256, 2048},
           {256, 2048},
           both_masks("", {{"heads", 1}, {"seq", 35}}, {}),
           "batch",
           32},
          {"keys", {2048, 8192}, {512, 4096}, both_masks("", cross, {"cross_length"}), "seq", 1024},
          {"seq", {0, 2048}, {0, 512}, both_masks("mask_", narrow, {"mask"}), "batch", 16},
          {"heads", {32, 128}, {0, 64}, both_masks("gqa_", grouped, {"gqa"})}};
}

}  // namespace ulpgate::attention

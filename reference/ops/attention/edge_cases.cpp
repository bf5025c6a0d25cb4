// Each of attention's features at its edges. A case gives only what differs from the typical one of
// its features.
#include "reference/cases/fillers.h"
#include "reference/ops/attention/parts.h"

namespace ulpgate::attention {
namespace {

using enum Purpose;

Attributes window(std::int64_t left, std::int64_t right, bool is_causal) {
  return {{"window", IntegerPair{left, right}}, {"causal", is_causal}};
}

/// Every score is near `root`² · scale, with the sign of `sign`.
Fillers far_scores(double root, double sign) {
  return {{"q", with_common_channel(root)}, {"k", with_common_channel(sign * root)}};
}

std::vector<Case> window_cases() {
  const Features own = {"window"};
  const Features cross = {"window", "cross_length"};
  const Sizes longer = {{"batch", 1}, {"seq", 300}, {"dim", 16}};
  const Filler large_first = [](const Draw& d) {
    return d.col > 0 ? d.normal() : 320.0 * (d.position < 9 ? 1 : 0);
  };
  std::vector<Case> all = {
      {"window_two_sided", values, longer, {}, window(37, 70, false), own},
      {"window_of_one", values, {}, {}, window(0, 0, false), own},
      {"window_left_only", values, {}, {}, window(9, -1, false), own},
      {"window_right_only", values, {}, {}, window(-1, 5, false), own},
      {"window_wider", values, {}, {}, window(500, 500, false), own},
      {"window_low_scores", values, longer, far_scores(320, -1), window(45, 0, true), own},
      {"window_large_hidden",
       values,
       {},
       {{"q", with_common_channel(320)}, {"k", large_first}},
       window(20, 0, true),
       own},
      {"window_long",
       sizes,
       {{"batch", 1}, {"heads", 1}, {"seq", 1100}, {"dim", 16}},
       {},
       window(300, 0, true),
       own},
      {"window_decode", sizes, {{"seq", 1}, {"keys", 2075}}, {}, window(700, 0, true), cross},
      {"window_no_key", values, {{"seq", 150}, {"keys", 40}}, {}, window(10, 12, false), cross},
  };
  // A loop over tiles of keys starts or ends a tile off at one of these.
  for (const std::int64_t tile : {16, 64, 128}) {
    for (const std::int64_t reach : {tile - 1, tile, tile + 1}) {
      const Sizes two_tiles_more = {{"batch", 1}, {"heads", 1}, {"seq", 300}, {"dim", 16}};
      all.push_back({"window_of_" + std::to_string(reach),
                     values,
                     two_tiles_more,
                     {},
                     window(reach, reach, false),
                     own});
    }
  }
  return all;
}

std::vector<Case> score_cases() {
  const Features capped = {"softcap"};
  const Features biased = {"bias"};
  const Attributes full = {{"causal", false}};
  const Sizes longer = {{"batch", 1}, {"heads", 1}, {"seq", 300}, {"dim", 16}};
  const Filler hiding = [](const Draw& d) {
    return d.col < d.cols - 1 && d.uniform() < (d.row % 3 == 0 ? 1 : 0.4) ? -infinity : d.normal();
  };
  const auto broadcast = [&](const char* name, const char* along) {
    return Case{name,  values, {{"batch", 3}}, {}, {{"causal", false}, {"bias_broadcast", along}},
                biased};
  };
  return {
      {"softcap_far_past",
       values,
       {},
       {{"q", normal(40)}, {"k", normal(40)}},
       {{"softcap", 30.0}},
       capped},
      {"softcap_near",
       values,
       {},
       {{"q", normal(8)}, {"k", normal(4)}},
       {{"softcap", 50.0}, {"scale", 0.11}, {"causal", false}},
       capped},
      {"softcap_idle", values, {}, {{"q", normal()}, {"k", normal()}}, {{"softcap", 50.0}}, capped},
      {"softcap_low_scores",
       values,
       {{"seq", 77}},
       far_scores(16, -1),
       {{"softcap", 20.0}},
       capped},
      {"softcap_high_cap", values, {}, far_scores(32, 1), {{"softcap", 200.0}}, capped},
      {"bias_minus_infinity", values, {{"seq", 150}}, {{"bias", hiding}}, full, biased},
      {"bias_high", values, {}, {{"bias", normal(4, 120)}}, {{"scale", 0.3}}, biased},
      {"bias_low", values, {}, {{"bias", normal(4, -200)}}, full, biased},
      {"bias_long", sizes, longer, {}, full, biased},
      broadcast("bias_for_any_batch", "batch"),
      broadcast("bias_for_any_head", "heads"),
      broadcast("bias_for_any_query", "heads+seq"),
      broadcast("bias_for_all", "batch+heads"),
      {"alibi_full", values, {{"heads", 12}}, {}, full, {"alibi"}},
      {"alibi_long", sizes, {{"batch", 1}, {"seq", 2075}, {"dim", 16}}, {}, {}, {"alibi"}},
      {"alibi_decode",
       sizes,
       {{"heads", 6}, {"seq", 1}, {"keys", 4133}},
       {},
       {},
       {"alibi", "cross_length"}},
      {"alibi_more_keys", values, {}, {}, full, {"alibi", "cross_length"}},
  };
}

std::vector<Case> output_cases() {
  const Features sinks = {"sinks"};
  const Features lse = {"lse"};
  const Features wide = {"value_dim"};
  const Attributes full = {{"causal", false}};
  const Sizes longer = {{"batch", 1}, {"seq", 531}, {"dim", 16}};
  const Sizes decode = {{"seq", 1}, {"keys", 2075}};
  const Sizes fewer_keys = {{"seq", 90}, {"keys", 37}};
  const Filler apart = [](const Draw& d) {
    return std::array{4.0, 100.0, -100.0, 9.0}.at(d.col % 4) + d.normal();
  };
  Fillers low = far_scores(32, -1);
  low["sinks"] = [](const Draw& d) { return d.col % 2 == 0 ? -178 : 0; };
  return {
      {"sinks_far_apart", values, {{"heads", 5}}, {{"sinks", apart}}, {}, sinks},
      {"sinks_low_scores", values, {}, low, {}, sinks},
      {"sinks_long", sizes, longer, {{"sinks", normal(1, 6)}}, full, sinks},
      {"sinks_many_heads", sizes, {{"heads", 37}, {"seq", 9}}, {}, {}, sinks},
      {"sinks_decode", sizes, decode, {{"sinks", normal(1, 8)}}, {}, {"sinks", "cross_length"}},
      {"sinks_no_key", values, fewer_keys, {}, {}, {"sinks", "cross_length"}},
      {"sinks_no_key_lse", values, fewer_keys, {}, {}, {"sinks", "lse", "cross_length"}},
      {"lse_high_scores", values, {}, far_scores(32, 1), full, lse},
      {"lse_low_scores", values, {}, far_scores(320, -1), {}, lse},
      {"lse_long", sizes, longer, {{"q", normal(3)}}, {{"causal", false}, {"scale", 0.3}}, lse},
      {"lse_decode", sizes, decode, {}, {}, {"lse", "cross_length"}},
      {"lse_no_key", values, fewer_keys, {}, {}, {"lse", "cross_length"}},
      {"value_dim_latent", values, {{"batch", 1}, {"dim", 192}, {"value_dim", 128}}, {}, {}, wide},
      {"value_dim_wider", sizes, {{"dim", 16}, {"value_dim", 136}}, {}, full, wide},
      {"value_dim_odd", sizes, {{"dim", 40}, {"value_dim", 17}}, {}, {}, wide},
  };
}

std::vector<Case> varlen_cases() {
  const Features own = {"varlen"};
  const Features cross = {"varlen", "cross_length"};
  const Attributes full = {{"causal", false}};
  const auto of_lengths = [&](const char* name, const Lengths& queries, const Lengths& keys,
                              bool is_causal) {
    const Sizes totals = {{"batch", std::ssize(queries)},
                          {"tokens", total_of(queries)},
                          {"key_tokens", total_of(keys)}};
    return Case{name,
                sizes,
                totals,
                packed(queries, keys),
                {{"causal", is_causal}},
                queries == keys ? own : cross};
  };
  const Lengths gaps = {0, 19, 0, 0, 1, 70, 1, 0};
  const Lengths tiles = {64, 128, 63, 65, 129, 16};
  const Lengths lopsided = {3, 1031, 2};
  return {
      of_lengths("varlen_empty", gaps, gaps, true),
      of_lengths("varlen_tiles", tiles, tiles, false),
      of_lengths("varlen_one", {77}, {77}, true),
      of_lengths("varlen_lopsided", lopsided, lopsided, true),
      of_lengths("varlen_decode", {1, 1, 1, 1}, {1, 2075, 64, 300}, true),
      of_lengths("varlen_no_key", {9, 40, 0, 21}, {0, 13, 30, 50}, true),
      of_lengths("varlen_same_totals", {10, 70, 33}, {70, 33, 10}, false),
      {"varlen_many",
       sizes,
       {{"batch", 300}, {"heads", 1}, {"tokens", 750}, {"dim", 16}},
       packed({1, 4, 2, 3}, {1, 4, 2, 3}),
       {},
       own},
      {"varlen_peaked", values, {}, {{"q", normal(3)}, {"k", normal(3)}}, {{"scale", 0.11}}, own},
      {"varlen_high_scores", values, {}, far_scores(32, 1), {}, own},
      {"varlen_low_scores", values, {}, far_scores(320, -1), full, own},
      {"varlen_v_offset",
       values,
       {{"tokens", 436}},
       {{"q", normal(0.1)}, {"v", normal(1, 8)}},
       full,
       own},
  };
}

std::vector<Case> paged_cases() {
  const Features own = {"paged"};
  const Sizes decode = {{"seq", 1}, {"pages", 1100}, {"max_pages", 260}};
  const Sizes single = {{"batch", 6}, {"seq", 1}, {"pages", 41}};
  const auto in_pages_of = [&](const char* name, Index size, Index most, Index pages) {
    return Case{
        name,
        sizes,
        {{"heads", 1}, {"page_size", size}, {"max_pages", most}, {"pages", pages}, {"dim", 16}},
        {},
        {},
        own};
  };
  // Splits then have unlike maxima, and some sequences fill only the first.
  Fillers peaked = cached({4160, 3, 1025, 2075});
  peaked["q"] = normal(3);
  return {
      {"paged_decode", sizes, decode, cached({4160, 512, 513, 3001}), {}, own},
      {"paged_decode_peaked", sizes, decode, peaked, {}, own},
      {"paged_edges", sizes, single, cached({1, 16, 17, 96, 31, 64}), {}, own},
      {"paged_empty", sizes, single, cached({40, 0, 96, 0, 1, 7}), {}, own},
      {"paged_shared", values, {}, cached({70, 96, 50, 81}, /*shares_prefix=*/true), {}, own},
      {"paged_prefill",
       sizes,
       {{"seq", 70}, {"pages", 53}, {"max_pages", 12}},
       cached({70, 192, 131, 100}),
       {},
       own},
      {"paged_high_scores", values, {}, far_scores(32, 1), {}, own},
      {"paged_low_scores", values, {}, far_scores(320, -1), {}, own},
      // A tile of 16 heads then ends inside a group.
      {"paged_large_groups",
       sizes,
       {{"heads", 48}, {"seq", 1}, {"dim", 16}},
       {},
       {},
       {"paged", "gqa"}},
      in_pages_of("paged_by_token", 1, 150, 70001),
      in_pages_of("paged_by_48", 48, 5, 23),
      in_pages_of("paged_by_256", 256, 3, 14),
  };
}

}  // namespace

Fillers packed(const Lengths& queries, const Lengths& keys) {
  return {{"cu_seqlens_q", offsets(queries, "tokens")},
          {"cu_seqlens_k", offsets(keys, "key_tokens")}};
}

Fillers cached(const Lengths& keys, bool shares_prefix) {
  return {{"seq_lens", cached_lengths(keys)},
          {"cu_seqlens_k", cached_offsets(keys)},
          {"block_table", page_table(keys, shares_prefix)}};
}

std::vector<Case> edge_cases() {
  std::vector<Case> all;
  for (const auto more : {window_cases, score_cases, output_cases, varlen_cases, paged_cases}) {
    std::ranges::move(more(), std::back_inserter(all));
  }
  return all;
}

}  // namespace ulpgate::attention

// Attention's features, broken on purpose: the real kernels, with rules that each have a flaw.
#pragma once

#include <numbers>

#include "../parts/attention_features.cuh"

enum class Slip : uint8_t {
  none,
  window_one_short,
  window_by_tiles,
  cap_overflows,
  cap_without_slope,
  bias_scaled,
  bias_of_first_batch,
  alibi_signed,
  alibi_unaligned,
  sink_scaled,
  sink_of_kv_head,
  lse_base_two,
  lse_finite,
  value_stride_of_k,
  value_cut_to_dim,
  varlen_one_alignment,
  varlen_one_past,
  pages_in_order,
  page_in_16_bits,
};

struct SlippedRules : Rules<__nv_bfloat16> {
  using Right = Rules<__nv_bfloat16>;
  Slip slip;

  [[nodiscard]] __device__ Sequence sequence(int number) const {
    Sequence s = Right::sequence(number);
    if (slip == Slip::varlen_one_alignment) {
      s.lead = Right::sequence(0).lead;
    }
    s.keys += slip == Slip::varlen_one_past && number + 1 < batch ? 1 : 0;
    return s;
  }
  template <class U>
  [[nodiscard]] __device__ U* key_row(const Rows<U>& rows, const Sequence& s, int kv_head,
                                      int key) const {
    if (slip != Slip::pages_in_order && slip != Slip::page_in_16_bits) {
      return Right::key_row(rows, s, kv_head, key);
    }
    const int32_t* pages = block_table + int64_t{s.batch} * max_pages;
    const int page = slip == Slip::pages_in_order ? max(pages[0] - key / page_size, 0)
                                                  : static_cast<uint16_t>(pages[key / page_size]);
    return rows.at(page, kv_head, key % page_size);
  }
  [[nodiscard]] __device__ int first_key(const Query& query) const {
    return Right::first_key(query) / (slip == Slip::window_by_tiles ? warp_lanes : 1) *
           (slip == Slip::window_by_tiles ? warp_lanes : 1);
  }
  [[nodiscard]] __device__ bool sees(const Query& query, int key) const {
    return key >= first_key(query) && key < key_end(query);
  }
  [[nodiscard]] __device__ float squash(float score) const {
    const float power = expf(2 * score / cap);
    return slip == Slip::cap_overflows ? (power - 1) / (power + 1) : Right::squash(score);
  }
  [[nodiscard]] __device__ float cap_slope(float squashed) const {
    return slip == Slip::cap_without_slope ? 1 : Right::cap_slope(squashed);
  }
  [[nodiscard]] __device__ float added(Query query, int key) const {
    if (slip == Slip::alibi_signed) {
      return slopes[query.head] * static_cast<float>(key - query.position());
    }
    query.sequence.lead = slip == Slip::alibi_unaligned ? 0 : query.sequence.lead;
    return Right::added(query, key) * (slip == Slip::bias_scaled ? scale : 1);
  }
  [[nodiscard]] __device__ float sink(int head) const {
    return Right::sink(slip == Slip::sink_of_kv_head ? head / group : head) *
           (slip == Slip::sink_scaled ? scale : 1);
  }
  [[nodiscard]] __device__ float shown_lse(float natural) const {
    const float finite = slip == Slip::lse_finite ? fmaxf(natural, -5e4F) : natural;
    return slip == Slip::lse_base_two ? natural * std::numbers::log2e_v<float> : finite;
  }
};

/// It takes only cases that have the first of its `features`.
inline ulpgate::Kernel slipped(const char* name, Slip slip,
                               std::initializer_list<const char*> features) {
  const auto launch = [slip](const ulpgate::Call& call) {
    SlippedRules p = {rules_of<__nv_bfloat16>(call), slip};
    p.left -= slip == Slip::window_one_short ? 1 : 0;
    p.bias.batch_stride = slip == Slip::bias_of_first_batch ? 0 : p.bias.batch_stride;
    p.v.token_stride = slip == Slip::value_stride_of_k ? p.k.token_stride : p.v.token_stride;
    p.value_dim = slip == Slip::value_cut_to_dim ? std::min(p.value_dim, p.dim) : p.value_dim;
    launch_with_features(p, call.stream());
  };
  return ulpgate::Kernel(name, "attention", launch)
      .dtypes({ULPGATE_BF16})
      .features(features)
      .limit("seq", 1, 150)
      .limit("tokens", 1, 300)
      .limit("dim", 1, 256)
      .workspace(saved_bytes);
}

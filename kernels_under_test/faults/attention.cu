// Attention, broken on purpose. A warp takes each query, and walks over 32 keys at a time with an
// online softmax. A lane is a key while scoring, and two channels while summing.
#include <cmath>

#include "attention_features.cuh"
#include "attention_hopper.cuh"
#include "flawed.cuh"

namespace {

enum class Flaw : uint8_t {
  none,
  rounded_scores,
  sees_next_key,
  inverted_mask,
  finite_mask,
  strides_of_q,
  unmasked_padding,
  no_maximum,
  no_rescale,
  default_scale,
};

constexpr int lane_channels = 2;

template <class T>
struct Strided {
  const T* data;
  int64_t strides[3];

  [[nodiscard]] __device__ const T* token(int64_t batch, int64_t head, int64_t position) const {
    return data + batch * strides[0] + head * strides[1] + position * strides[2];
  }
};

template <class T>
struct StridedProblem {
  Strided<T> q;
  Strided<T> k;
  Strided<T> v;
  T* out;
  int heads;
  int seq;
  int dim;
  bool causal;
  float scale;
};

template <class T>
__device__ float masked(const StridedProblem<T>& p, float score, int query, int key, Flaw flaw) {
  if (key >= p.seq) {
    return flaw == Flaw::unmasked_padding && !p.causal ? 0 : -INFINITY;
  }
  const int last_seen = query + (flaw == Flaw::sees_next_key ? 1 : 0);
  if (p.causal && (key > last_seen) != (flaw == Flaw::inverted_mask)) {
    return flaw == Flaw::finite_mask ? -1e4F : -INFINITY;
  }
  return flaw == Flaw::rounded_scores ? through<T>(score) : score;
}

template <class T>
__global__ void attention(const StridedProblem<T> p, Flaw flaw) {
  const auto query = static_cast<int>(blockIdx.x % p.seq);
  const int64_t head = blockIdx.x / p.seq % p.heads;
  const int64_t batch = blockIdx.x / p.seq / p.heads;
  const auto lane = static_cast<int>(threadIdx.x);
  const T* q = p.q.token(batch, head, query);

  float top = -3e38F;
  float total = 0;
  float sums[lane_channels] = {};
  for (int first = 0; first < p.seq; first += warp_lanes) {
    const T* k = p.k.token(batch, head, min(first + lane, p.seq - 1));
    float product = 0;
    for (int d = 0; d < p.dim; ++d) {
      product += static_cast<float>(q[d]) * static_cast<float>(k[d]);
    }
    const float score = masked(p, product * p.scale, query, first + lane, flaw);
    const float new_top = flaw == Flaw::no_maximum ? 0 : fmaxf(top, warp_max(score));
    const float factor = expf(top - new_top);
    const float weight = expf(score - new_top);
    top = new_top;
    total = total * factor + warp_sum(weight);
#pragma unroll
    for (int c = 0; c < lane_channels; ++c) {
      const int channel = min(lane + c * warp_lanes, p.dim - 1);
      sums[c] *= flaw == Flaw::no_rescale ? 1 : factor;
      for (int j = 0; j < min(warp_lanes, p.seq - first); ++j) {
        const auto value = static_cast<float>(p.v.token(batch, head, first + j)[channel]);
        sums[c] += __shfl_sync(all_lanes, weight, j) * value;
      }
    }
  }
#pragma unroll
  for (int c = 0; c < lane_channels; ++c) {
    if (const int channel = lane + c * warp_lanes; channel < p.dim) {
      p.out[int64_t{blockIdx.x} * p.dim + channel] = static_cast<T>(sums[c] / total);
    }
  }
}

struct Launcher {
  template <class T>
  static void run(const ulpgate::Call& call, Flaw flaw) {
    const ulpgate::TensorView q = call.input("q");
    const auto strided = [&](const char* name) {
      const ulpgate::TensorView own = call.input(name);
      const ulpgate::TensorView from = flaw == Flaw::strides_of_q ? q : own;
      return Strided<T>{own.data<T>(), {from.stride(0), from.stride(1), from.stride(2)}};
    };
    const auto size = [&](int axis) { return static_cast<int>(q.size(axis)); };
    const double scale = flaw == Flaw::default_scale ? 1 / std::sqrt(size(3)) : call.real("scale");
    attention<T><<<grid_of(q.size(0) * q.size(1) * q.size(2)), warp_lanes, 0, call.stream()>>>(
        {strided("q"), strided("k"), strided("v"), call.output().data<T>(), size(1), size(2),
         size(3), call.flag("causal"), static_cast<float>(scale)},
        flaw);
  }
};

ulpgate::Kernel with(const char* name, Flaw flaw) {
  return flawed<Launcher>(name, "attention", flaw)
      .dtypes({ULPGATE_BF16})
      .features({"strided", "huge_index"})
      .limit("seq", 1, 200)
      .limit("dim", 1, lane_channels * warp_lanes);
}

}  // namespace

ULPGATE_KERNEL(with("attention_control", Flaw::none));
// A missing upcast.
ULPGATE_KERNEL(with("attention_rounded_scores", Flaw::rounded_scores));
// Mask edges.
ULPGATE_KERNEL(with("attention_sees_next_key", Flaw::sees_next_key));
ULPGATE_KERNEL(with("attention_inverted_mask", Flaw::inverted_mask));
ULPGATE_KERNEL(with("attention_finite_mask", Flaw::finite_mask));
// Strides.
ULPGATE_KERNEL(with("attention_strides_of_q", Flaw::strides_of_q));
// A tail size.
ULPGATE_KERNEL(with("attention_unmasked_padding", Flaw::unmasked_padding));
// Unstable formulas.
ULPGATE_KERNEL(with("attention_no_maximum", Flaw::no_maximum));
ULPGATE_KERNEL(with("attention_no_rescale", Flaw::no_rescale));
// Semantics.
ULPGATE_KERNEL(with("attention_default_scale", Flaw::default_scale));
// Two for each of the other features.
ULPGATE_KERNEL(slipped("attention_paged_control", Slip::none, {"only_paged", "sinks"}));
ULPGATE_KERNEL(slipped("attention_varlen_control", Slip::none,
                       {"only_varlen", "softcap", "backward"}));
ULPGATE_KERNEL(slipped("attention_window_one_short", Slip::window_one_short, {"only_window"}));
ULPGATE_KERNEL(slipped("attention_window_by_tiles", Slip::window_by_tiles, {"only_window"}));
ULPGATE_KERNEL(slipped("attention_cap_overflows", Slip::cap_overflows, {"only_softcap"}));
ULPGATE_KERNEL(slipped("attention_cap_without_slope", Slip::cap_without_slope,
                       {"only_softcap", "backward"}));
ULPGATE_KERNEL(slipped("attention_bias_scaled", Slip::bias_scaled, {"only_bias"}));
ULPGATE_KERNEL(slipped("attention_bias_of_first_batch", Slip::bias_of_first_batch, {"only_bias"}));
ULPGATE_KERNEL(slipped("attention_alibi_signed", Slip::alibi_signed, {"only_alibi"}));
ULPGATE_KERNEL(slipped("attention_alibi_unaligned", Slip::alibi_unaligned,
                       {"only_alibi", "cross_length"}));
ULPGATE_KERNEL(slipped("attention_sink_scaled", Slip::sink_scaled, {"only_sinks"}));
ULPGATE_KERNEL(slipped("attention_sink_of_kv_head", Slip::sink_of_kv_head, {"only_sinks", "gqa"}));
ULPGATE_KERNEL(slipped("attention_lse_base_two", Slip::lse_base_two, {"only_lse"}));
ULPGATE_KERNEL(slipped("attention_lse_finite", Slip::lse_finite, {"only_lse", "cross_length"}));
ULPGATE_KERNEL(slipped("attention_value_stride_of_k", Slip::value_stride_of_k, {"only_value_dim"}));
ULPGATE_KERNEL(slipped("attention_value_cut_to_dim", Slip::value_cut_to_dim, {"only_value_dim"}));
ULPGATE_KERNEL(slipped("attention_varlen_one_alignment", Slip::varlen_one_alignment,
                       {"only_varlen", "cross_length"}));
ULPGATE_KERNEL(slipped("attention_varlen_one_past", Slip::varlen_one_past, {"only_varlen"}));
ULPGATE_KERNEL(slipped("attention_pages_in_order", Slip::pages_in_order, {"only_paged"}));
ULPGATE_KERNEL(slipped("attention_page_in_16_bits", Slip::page_in_16_bits, {"only_paged"}));
// On Hopper. `selftest` reads these names: "hopper" needs sm_90a, and so does "async", which on a
// GPU may also pass or hang.
ULPGATE_KERNEL(pipelined("attention_hopper_control", PipelineFlaw::none));
ULPGATE_KERNEL(pipelined("attention_hopper_unswizzled_queries", PipelineFlaw::unswizzled_queries));
ULPGATE_KERNEL(pipelined("attention_async_no_proxy_fence", PipelineFlaw::no_proxy_fence));
ULPGATE_KERNEL(pipelined("attention_async_no_score_wait", PipelineFlaw::no_score_wait));

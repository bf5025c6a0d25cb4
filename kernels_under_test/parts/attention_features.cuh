// Attention with any of its features, on CUDA cores, forward and backward.
//
// A warp takes one query, or one key. A lane is one of the other side's tokens while scoring, and a
// channel while summing. blockIdx.y picks the channels. `P` is Rules, or derives from it.
#pragma once

#include <cfloat>

#include "attention_rules.cuh"

constexpr int feature_threads = 128;

__device__ inline int own_lane() {
  return static_cast<int>(threadIdx.x) % warp_lanes;
}

__device__ inline int own_channel() {
  return static_cast<int>(blockIdx.y) * warp_lanes + own_lane();
}

__device__ inline int64_t own_warp() {
  return own_thread() / warp_lanes;
}

template <class T>
__device__ float dot(const T* a, const T* b, int length) {
  float sum = 0;
#pragma unroll 4
  for (int i = 0; i < length; ++i) {
    sum += static_cast<float>(a[i]) * static_cast<float>(b[i]);
  }
  return sum;
}

/// The sum, over the first `count` lanes, of each one's `weight` times this channel of its `row`.
template <class T>
__device__ float weighted_rows(float weight, const T* row, int count, int width) {
  const int channel = min(own_channel(), width - 1);
  float sum = 0;
  for (int lane = 0; lane < min(count, warp_lanes); ++lane) {
    const uintptr_t address = __shfl_sync(all_lanes, reinterpret_cast<uintptr_t>(row), lane);
    // NOLINTNEXTLINE(performance-no-int-to-ptr): a shuffle takes only numbers
    const auto* theirs = reinterpret_cast<const T*>(address);
    sum += __shfl_sync(all_lanes, weight, lane) * static_cast<float>(theirs[channel]);
  }
  return sum;
}

template <class P>
__device__ Query query_at(const P& p, int64_t token, int head) {
  const Sequence s = p.sequence(p.owner(token, p.all_queries, p.query_starts));
  return {s, head,
          static_cast<int>(p.query_starts == nullptr ? token % s.queries : token - s.first_query)};
}

struct Score {
  float value = -INFINITY;
  float slope = 0;  // by q · k
};

template <class P>
__device__ Score score_of(const P& p, const Query& query, int key) {
  if (!p.sees(query, key)) {
    return {};
  }
  const auto* k = p.key_row(p.k, query.sequence, query.head / p.group, key);
  Score score = {__fmul_rn(dot(query.row_in(p.q), k, p.dim), p.scale), p.scale};
  if (p.cap > 0) {
    const float squashed = p.squash(score.value);
    score = {__fmul_rn(squashed, p.cap), p.scale * p.cap_slope(squashed)};
  }
  score.value += p.added(query, key);
  return score;
}

template <class P>
__global__ void attend(const P p) {
  if (own_warp() >= p.all_queries * p.heads) {
    return;
  }
  const Query query = query_at(p, own_warp() / p.heads, static_cast<int>(own_warp() % p.heads));
  const float sink = p.sink(query.head);
  float top = fmaxf(sink, -FLT_MAX);
  float total = expf(sink - top);
  float sum = 0;
  for (int first = p.first_key(query), end = p.key_end(query); first < end; first += warp_lanes) {
    const int key = first + own_lane();
    const float score = score_of(p, query, key).value;
    const float new_top = fmaxf(top, warp_max(score));
    const float factor = expf(top - new_top);
    const float weight = expf(score - new_top);
    const auto* value = p.key_row(p.v, query.sequence, query.head / p.group, min(key, end - 1));
    top = new_top;
    total = total * factor + warp_sum(weight);
    sum = sum * factor + weighted_rows(weight, value, end - first, p.value_dim);
  }
  if (own_channel() < p.value_dim) {
    query.row_in(p.out)[own_channel()] = static_cast<P::T>(total == 0 ? 0 : sum / total);
  }
  if (own_channel() == 0 && p.lse.data != nullptr) {
    *query.row_in(p.lse) = p.shown_lse(top + logf(total));
  }
  if (own_channel() == 0 && p.saved_lse.data != nullptr) {
    // With no key, +inf makes every weight zero.
    *query.row_in(p.saved_lse) = total == 0 ? INFINITY : top + logf(total);
  }
}

/// Each query's sum of grad_out · out.
template <class P>
__global__ void sum_rows(const P p) {
  if (const int64_t row = own_thread(); row < p.all_queries * p.heads) {
    const Query query = query_at(p, row / p.heads, static_cast<int>(row % p.heads));
    *query.row_in(p.row_sums) =
        dot<typename P::T>(query.row_in(p.grad_out), query.row_in(p.out), p.value_dim);
  }
}

struct Pair {
  float probability = 0;
  float grad_score = 0;
  float grad_product = 0;
};

template <class P>
__device__ Pair pair_of(const P& p, const Query& query, int key) {
  const Score score = score_of(p, query, key);
  if (score.value == -INFINITY) {
    return {};
  }
  const auto* value = p.key_row(p.v, query.sequence, query.head / p.group, key);
  const float probability = expf(score.value - *query.row_in(p.saved_lse));
  const float grad =
      probability * (dot(query.row_in(p.grad_out), value, p.value_dim) - *query.row_in(p.row_sums));
  return {probability, grad, grad * score.slope};
}

template <class P>
__global__ void query_gradients(const P p) {
  using T = P::T;
  if (own_warp() >= p.all_queries * p.heads) {
    return;
  }
  const Query query = query_at(p, own_warp() / p.heads, static_cast<int>(own_warp() % p.heads));
  float sum = 0;
  for (int first = p.first_key(query), end = p.key_end(query); first < end; first += warp_lanes) {
    const int key = first + own_lane();
    const Pair pair = pair_of(p, query, key);
    const T* row = p.key_row(p.k, query.sequence, query.head / p.group, min(key, end - 1));
    sum += weighted_rows(pair.grad_product, row, end - first, p.dim);
  }
  if (own_channel() < p.dim) {
    query.row_in(p.grad_q)[own_channel()] = static_cast<T>(sum);
  }
}

template <class P>
__global__ void key_gradients(const P p) {
  using T = P::T;
  const int kv_heads = p.heads / p.group;
  if (own_warp() >= p.all_keys * kv_heads) {
    return;
  }
  const int64_t token = own_warp() / kv_heads;
  const int kv_head = static_cast<int>(own_warp() % kv_heads);
  const Sequence s = p.sequence(p.owner(token, p.all_keys, p.key_starts));
  const int key = static_cast<int>(p.key_starts == nullptr ? token % s.keys : token - s.first_key);
  const int begin = static_cast<int>(max(key - s.lead - p.right, int64_t{0}));
  const int end = static_cast<int>(min(key - s.lead + p.left + 1, int64_t{s.queries}));
  float to_key = 0;
  float to_value = 0;
  for (int head = kv_head * p.group; head < (kv_head + 1) * p.group; ++head) {
    for (int first = begin; first < end; first += warp_lanes) {
      const Query query = {s, head, min(first + own_lane(), end - 1)};
      const Pair pair = pair_of(p, query, key);
      to_key += weighted_rows(pair.grad_product, query.row_in(p.q), end - first, p.dim);
      to_value +=
          weighted_rows(pair.probability, query.row_in(p.grad_out), end - first, p.value_dim);
    }
  }
  if (own_channel() < p.dim) {
    p.key_row(p.grad_k, s, kv_head, key)[own_channel()] = static_cast<T>(to_key);
  }
  if (own_channel() < p.value_dim) {
    p.key_row(p.grad_v, s, kv_head, key)[own_channel()] = static_cast<T>(to_value);
  }
}

/// A thread takes one element, and sums over the dimensions in which the bias broadcasts.
template <class P>
__global__ void bias_gradients(const P p) {
  if (own_thread() >= p.bias_elements) {
    return;
  }
  const Rows<typename P::T>& out = p.grad_bias;
  const Sequence any = p.sequence(0);
  // All of a dimension whose stride is 0, and otherwise this element's own place in it.
  const auto range = [](int64_t stride, int size) {
    const auto own = static_cast<int>(stride == 0 ? 0 : own_thread() / stride % size);
    return int2{own, stride == 0 ? size : own + 1};
  };
  const int2 batches = range(out.batch_stride, p.batch);
  const int2 heads = range(out.head_stride, p.heads);
  const int2 queries = range(out.token_stride, any.queries);
  float sum = 0;
  for (int batch = batches.x; batch < batches.y; ++batch) {
    for (int head = heads.x; head < heads.y; ++head) {
      for (int index = queries.x; index < queries.y; ++index) {
        sum +=
            pair_of(p, {p.sequence(batch), head, index}, static_cast<int>(own_thread() % any.keys))
                .grad_score;
      }
    }
  }
  out.data[own_thread()] = static_cast<P::T>(sum);
}

/// One warp for each head.
template <class P>
__global__ void sink_gradients(const P p) {
  const auto head = static_cast<int>(blockIdx.x);
  float sum = 0;
  for (int64_t token = own_lane(); token < p.all_queries; token += warp_lanes) {
    const Query query = query_at(p, token, head);
    sum -= expf(p.sink(head) - *query.row_in(p.saved_lse)) * *query.row_in(p.row_sums);
  }
  sum = warp_sum(sum);
  if (own_lane() == 0) {
    p.grad_sinks[head] = static_cast<P::T>(sum);
  }
}

template <class P>
void launch_with_features(const P& p, cudaStream_t stream) {
  const auto grid = [](int64_t warps, int channels) {
    return dim3(grid_of(ceil_div(warps * warp_lanes, feature_threads)),
                ceil_div(channels, warp_lanes));
  };
  const int64_t rows = p.all_queries * p.heads;
  attend<<<grid(rows, p.value_dim), feature_threads, 0, stream>>>(p);
  if (p.grad_out.data != nullptr) {
    launch_for_each(sum_rows<P>, rows, stream, p);
    query_gradients<<<grid(rows, p.dim), feature_threads, 0, stream>>>(p);
    key_gradients<<<grid(p.all_keys * (p.heads / p.group), std::max(p.dim, p.value_dim)),
                    feature_threads, 0, stream>>>(p);
  }
  if (p.grad_bias.data != nullptr) {
    launch_for_each(bias_gradients<P>, p.bias_elements, stream, p);
  }
  if (p.grad_sinks != nullptr) {
    sink_gradients<<<p.heads, warp_lanes, 0, stream>>>(p);
  }
  ulpgate::check(cudaGetLastError());
}

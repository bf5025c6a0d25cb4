// Attention's gradients in FlashAttention's order, on CUDA cores. The weights P are computed again
// from the saved log-sum-exp, and with D the row sums of grad_out · out,
//
//     dS = P · (grad_out vᵀ - D)
//     grad_q = scale · dS k      grad_k = scale · dSᵀ q      grad_v = Pᵀ grad_out
//
// One kernel runs twice: its threads own queries and walk over the keys, and then the other way
// round. So each sum has one owner, and needs no atomics. A head of any width is taken in slices of
// channels, and the fp32 sums wait in the workspace between tiles.
#pragma once

#include "attention.cuh"

constexpr int slice_channels = 16;

enum class Owner : uint8_t { query, key };

template <class T>
struct Gradients {
  const T* out;
  T* q;
  T* k;
  T* v;
  float* row_terms;  // D
  float* sums;
  float scale;
};

struct alignas(16) Slice {
  float values[slice_channels];
};

/// Of one tile: a row is one of the tokens walked over, and a column is an owner.
struct BackwardTiles {
  Slice scoring[warp_lanes];              // q or k
  Slice weighing[warp_lanes];             // grad_out or v
  float weights[warp_lanes][warp_lanes];  // q kᵀ, and then P
  float slopes[warp_lanes][warp_lanes];   // grad_out vᵀ, and then dS
};

__host__ __device__ constexpr int64_t padded_dim(int64_t dim) {
  return ceil_div(dim, slice_channels) * slice_channels;
}

/// Zeros stand for what lies beyond the head's `tokens` or its channels.
template <class T>
__device__ Slice load_slice(const T* head, int token, int tokens, int channel, int dim) {
  const T* source = head + static_cast<int64_t>(token) * dim + channel;
  const int present = token < tokens ? dim - channel : 0;
  Slice slice;
#pragma unroll
  for (int c = 0; c < slice_channels; ++c) {
    slice.values[c] = c < present ? static_cast<float>(source[c]) : 0.0F;
  }
  return slice;
}

__device__ inline float add_products(float sum, const Slice& a, const Slice& b) {
#pragma unroll
  for (int c = 0; c < slice_channels; ++c) {
    sum += a.values[c] * b.values[c];
  }
  return sum;
}

/// Adds the first `count` slices, times this lane's column of `factors`, to sums `stride` apart.
__device__ inline void add_slices(float* sums, int64_t stride, const Slice* slices,
                                  const float (*factors)[warp_lanes], int count) {
  Slice part = {};
#pragma unroll 1
  for (int j = 0; j < count; ++j) {
    const float factor = factors[j][threadIdx.x];
    const Slice slice = slices[j];
#pragma unroll
    for (int c = 0; c < slice_channels; ++c) {
      part.values[c] += factor * slice.values[c];
    }
  }
#pragma unroll
  for (int c = 0; c < slice_channels; ++c) {
    sums[c * stride] += part.values[c];
  }
}

/// A thread takes a query. It adds in the order of grad_out vᵀ, so that dS is exactly zero for a
/// query that sees one key.
template <class T>
__global__ void sum_row_terms(const Problem<T> p, const Gradients<T> grad) {
  const int64_t row = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (row >= p.heads * p.seq) {
    return;
  }
  float sum = 0;
  for (int64_t i = row * p.dim; i < (row + 1) * p.dim; ++i) {
    sum += static_cast<float>(grad.out[i]) * static_cast<float>(p.out[i]);
  }
  grad.row_terms[row] = sum;
}

/// One thread's work on one query head.
template <class T, Owner Own>
struct BackwardWalk {
  static constexpr bool owns_key = Own == Owner::key;
  Problem<T> p;
  const T* grad_out;
  const float* row_terms;
  float* sums;  // this token's, a channel every `owners()`; those of grad_v follow those of grad_k
  int token;

  [[nodiscard]] __device__ int owners() const { return owns_key ? p.keys : p.seq; }
  [[nodiscard]] __device__ int others() const { return owns_key ? p.seq : p.keys; }

  /// Takes the `count` other tokens from `first` on.
  __device__ void take_tile(BackwardTiles& tiles, int first, int count) const {
    for (int channel = 0; channel < p.dim; channel += slice_channels) {
      fetch(tiles, first, channel);
      multiply(tiles, count, channel);
    }
    if (token < owners()) {
      weigh(tiles, first, count);
    }
    // Backwards, since the last slice is still in shared memory.
    const int last = (p.dim - 1) / slice_channels * slice_channels;
    for (int channel = last; channel >= 0; channel -= slice_channels) {
      if (channel != last) {
        fetch(tiles, first, channel);
      }
      if (token < owners()) {
        const int64_t stride = owners();
        add_slices(sums + channel * stride, stride, tiles.scoring, tiles.slopes, count);
        if constexpr (owns_key) {
          add_slices(sums + (padded_dim(p.dim) + channel) * stride, stride, tiles.weighing,
                     tiles.weights, count);
        }
      }
    }
  }

  __device__ void fetch(BackwardTiles& tiles, int first, int channel) const {
    const int other = first + static_cast<int>(threadIdx.x);
    __syncwarp();
    tiles.scoring[threadIdx.x] = load_slice(owns_key ? p.q : p.k, other, others(), channel, p.dim);
    tiles.weighing[threadIdx.x] =
        load_slice(owns_key ? grad_out : p.v, other, others(), channel, p.dim);
    __syncwarp();
  }

  __device__ void multiply(BackwardTiles& tiles, int count, int channel) const {
    const Slice scoring = load_slice(owns_key ? p.k : p.q, token, owners(), channel, p.dim);
    const Slice weighing = load_slice(owns_key ? p.v : grad_out, token, owners(), channel, p.dim);
#pragma unroll 1
    for (int j = 0; j < count; ++j) {
      float& weight = tiles.weights[j][threadIdx.x];
      float& slope = tiles.slopes[j][threadIdx.x];
      weight = add_products(channel == 0 ? 0 : weight, scoring, tiles.scoring[j]);
      slope = add_products(channel == 0 ? 0 : slope, weighing, tiles.weighing[j]);
    }
  }

  __device__ void weigh(BackwardTiles& tiles, int first, int count) const {
#pragma unroll 1
    for (int j = 0; j < count; ++j) {
      const int query = owns_key ? first + j : token;
      const int key = owns_key ? token : first + j;
      float& weight = tiles.weights[j][threadIdx.x];
      float& slope = tiles.slopes[j][threadIdx.x];
      const float score = p.drops(query, key) ? -INFINITY : p.score(weight, query, key);
      weight = exp2f(score - p.log_sums[query]);
      slope = weight * (slope - row_terms[query]);
    }
  }
};

/// A block is one warp. A key's owner walks over every query head of its group.
template <class T, Owner Own>
__global__ void __launch_bounds__(warp_lanes)
    attention_gradients(const Problem<T> whole, const Gradients<T> grad) {
  constexpr bool owns_key = Own == Owner::key;
  __shared__ BackwardTiles tiles;
  const int owners = owns_key ? whole.keys : whole.seq;
  const int64_t tiles_per_head = ceil_div(owners, warp_lanes);
  const int64_t own_head = blockIdx.x / tiles_per_head;
  const int first_token = static_cast<int>(blockIdx.x % tiles_per_head) * warp_lanes;
  const int token = first_token + static_cast<int>(threadIdx.x);
  const int64_t channels = padded_dim(whole.dim) * (owns_key ? 2 : 1);
  float* sums = grad.sums + own_head * channels * owners + token;
  for (int64_t c = 0; c < channels && token < owners; ++c) {
    sums[c * owners] = 0;
  }

  const int heads = owns_key ? whole.group : 1;
  const int begin = owns_key ? whole.query_begin(first_token) : 0;
  const int end = owns_key ? whole.seq : whole.key_end(first_token + warp_lanes);
  for (int64_t head = own_head * heads; head < (own_head + 1) * heads; ++head) {
    const int64_t row = head * whole.seq;
    const BackwardWalk<T, Own> walk = {whole.for_head(head), grad.out + row * whole.dim,
                                       grad.row_terms + row, sums, token};
    for (int first = begin; first < end; first += warp_lanes) {
      walk.take_tile(tiles, first, min(warp_lanes, end - first));
    }
  }

  const int64_t start = (own_head * owners + token) * whole.dim;
  for (int64_t c = 0; c < whole.dim && token < owners; ++c) {
    (owns_key ? grad.k : grad.q)[start + c] = static_cast<T>(sums[c * owners] * grad.scale);
    if constexpr (owns_key) {
      grad.v[start + c] = static_cast<T>(sums[(channels / 2 + c) * owners]);
    }
  }
}

/// The workspace holds each query's log-sum-exp, each query's D, and the sums of one launch.
inline uint64_t backward_bytes(const ulpgate::Call& call) {
  if (!call.has_input("grad_out")) {
    return 0;
  }
  const ulpgate::TensorView q = call.input("q");
  const ulpgate::TensorView k = call.input("k");
  const int64_t queries = q.size(0) * q.size(1) * q.size(2);
  const int64_t keys = k.size(0) * k.size(1) * k.size(2);
  return (2 * queries + std::max(queries, 2 * keys) * padded_dim(q.size(3))) * sizeof(float);
}

template <class T>
void launch_backward(const ulpgate::Call& call, const Problem<T>& p) {
  const int64_t queries = p.heads * p.seq;
  const Gradients<T> grad = {call.input("grad_out").data<T>(),
                             call.output("grad_q").data<T>(),
                             call.output("grad_k").data<T>(),
                             call.output("grad_v").data<T>(),
                             p.log_sums + queries,
                             p.log_sums + 2 * queries,
                             static_cast<float>(call.real("scale"))};
  const unsigned threads = threads_for(queries);
  sum_row_terms<<<grid_of(ceil_div(queries, threads)), threads, 0, call.stream()>>>(p, grad);
  const unsigned query_grid = grid_of(p.heads * ceil_div(p.seq, warp_lanes));
  attention_gradients<T, Owner::query><<<query_grid, warp_lanes, 0, call.stream()>>>(p, grad);
  const unsigned key_grid = grid_of(p.heads / p.group * ceil_div(p.keys, warp_lanes));
  attention_gradients<T, Owner::key><<<key_grid, warp_lanes, 0, call.stream()>>>(p, grad);
}

// out = softmax(scale · q kᵀ) v, without ever holding the scores.
//
// A block takes a tile of queries and walks over the keys. For each query it keeps the largest
// score so far, the sum of exp(score - largest) and the weighted sum of values, and rescales both
// sums whenever the largest score rises. Scores are kept times log2(e), for exp2.
#include <array>
#include <numbers>

#include "parts/attention.cuh"
#include "parts/attention_backward.cuh"
#include "parts/attention_features.cuh"
#include "parts/hopper/attention.cuh"
#include "parts/online_softmax.cuh"

namespace {

constexpr int block_threads = 128;
constexpr int max_tokens = 1 << 30;

// The tensor-core kernel, for 16-bit types. Each of its four warps takes 16 queries. On Hopper it
// gives way to the one in parts/hopper, if TMA can read the tensors.

template <class T, int Dim>
struct FlashTiles {
  Tile<T, flash_tile, Dim> q;
  Tile<T, flash_tile, Dim> k[2];
  Tile<T, flash_tile, Dim> v[2];
};

template <class T, int Dim>
struct FlashWarp : WarpSums<T, Dim> {
  Fragment q[Dim / 16];

  /// `query` and `key` are those of this lane's first score.
  __device__ void take_keys(const Problem<T>& p, const Tile<T, flash_tile, Dim>& keys,
                            const Tile<T, flash_tile, Dim>& values, int query, int key) {
    Scores scores = {};
#pragma unroll
    for (int n = 0; n < flash_tile / 16; ++n) {
#pragma unroll
      for (int d = 0; d < Dim / 16; ++d) {
        const Fragment k = keys.right_factors(16 * n, 16 * d);
        multiply_add<T>(scores[2 * n], q[d], k, 0);
        multiply_add<T>(scores[2 * n + 1], q[d], k, 1);
      }
    }
    this->weigh(p, scores, query, key);
#pragma unroll
    for (int n = 0; n < flash_tile / 16; ++n) {
      const Fragment weights = left_factor_of<T>(scores, n);
#pragma unroll
      for (int d = 0; d < Dim / 16; ++d) {
        const Fragment v = values.right_factors_transposed(16 * n, 16 * d);
        multiply_add<T>(this->sums[2 * d], weights, v, 0);
        multiply_add<T>(this->sums[2 * d + 1], weights, v, 1);
      }
    }
  }
};

template <class T, int Dim>
__global__ void __launch_bounds__(block_threads) flash_attention(const Problem<T> whole) {
  extern __shared__ uint4 shared_memory[];
  auto& tiles = *reinterpret_cast<FlashTiles<T, Dim>*>(shared_memory);
  const int64_t tiles_per_head = ceil_div(whole.seq, flash_tile);
  const Problem<T> p = whole.for_head(blockIdx.x / tiles_per_head);
  const int first_query = static_cast<int>(blockIdx.x % tiles_per_head) * flash_tile;
  const int lane = static_cast<int>(threadIdx.x) % warp_lanes;
  const int warp_row = static_cast<int>(threadIdx.x) / warp_lanes * 16;
  const int query = first_query + warp_row + lane / 4;
  const int key_end = p.key_end(first_query + flash_tile);

  const auto fetch_keys = [&](int key) {
    if (key < key_end) {
      tiles.k[key / flash_tile % 2].fetch(p.k + p.at(key), p.dim, p.keys - key, p.dim);
      tiles.v[key / flash_tile % 2].fetch(p.v + p.at(key), p.dim, p.keys - key, p.dim);
    }
    commit_fetches();
  };
  tiles.q.fetch(p.q + p.at(first_query), p.dim, p.seq - first_query, p.dim);
  commit_fetches();
  fetch_keys(0);
  await_fetches<1>();
  __syncthreads();

  FlashWarp<T, Dim> warp;
#pragma unroll
  for (int d = 0; d < Dim / 16; ++d) {
    warp.q[d] = tiles.q.left_factor(warp_row, 16 * d);
  }
  for (int key = 0; key < key_end; key += flash_tile) {
    // After this barrier the current tiles have landed, and no warp still reads the other pair.
    await_fetches<0>();
    __syncthreads();
    fetch_keys(key + flash_tile);
    if (first_query + warp_row < p.seq) {
      const int stage = key / flash_tile % 2;
      warp.take_keys(p, tiles.k[stage], tiles.v[stage], query, key + lane % 4 * 2);
    }
  }
  warp.store(p, query, lane % 4 * 2);
}

template <class T, int Dim>
void launch_flash(const Problem<T>& p, cudaStream_t stream) {
  if (try_attend_on_hopper<std::max(Dim, swizzled_size)>(p, stream)) {
    return;
  }
  constexpr int shared_bytes = sizeof(FlashTiles<T, Dim>);
  ulpgate::check(cudaFuncSetAttribute(flash_attention<T, Dim>,
                                      cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes));
  const unsigned grid = grid_of(p.heads * ceil_div(p.seq, flash_tile));
  flash_attention<T, Dim><<<grid, block_threads, shared_bytes, stream>>>(p);
}

// The kernel on CUDA cores, for fp32 and for heads wider than 128. Each warp takes four queries.
// A lane is a key while scoring, and a channel while summing. blockIdx.y picks the channels.

constexpr int warp_queries = 4;
constexpr int simt_queries = warp_queries * block_threads / warp_lanes;

/// The products of the warp's queries with the lane's key, 32 channels at a time.
template <class T>
__device__ void simt_products(const Problem<T>& p, int first_query, int first_key,
                              float (&products)[warp_queries]) {
  __shared__ float queries[simt_queries][warp_lanes];
  __shared__ float keys[warp_lanes][warp_lanes + 1];
  const int lane = static_cast<int>(threadIdx.x) % warp_lanes;
  const int warp = static_cast<int>(threadIdx.x) / warp_lanes;
  for (int channel = 0; channel < p.dim; channel += warp_lanes) {
    const auto read = [&](const T* source, int token, int tokens) {
      const bool exists = token < tokens && channel + lane < p.dim;
      return exists ? static_cast<float>(source[p.at(token) + channel + lane]) : 0.0F;
    };
    __syncthreads();
    for (int row = warp; row < warp_lanes; row += block_threads / warp_lanes) {
      keys[row][lane] = read(p.k, first_key + row, p.keys);
      if (row < simt_queries) {
        queries[row][lane] = read(p.q, first_query + row, p.seq);
      }
    }
    __syncthreads();
    for (int d = 0; d < min(warp_lanes, p.dim - channel); ++d) {
#pragma unroll
      for (int i = 0; i < warp_queries; ++i) {
        products[i] += queries[warp * warp_queries + i][d] * keys[lane][d];
      }
    }
  }
}

/// Writes this lane's channels of one query.
template <int PerLane, class T>
__device__ void simt_store(const Problem<T>& p, const Softmax& softmax, const float* sums,
                           int query, int channel) {
  const float total = warp_sum(softmax.sum);
  if (channel == 0) {
    softmax.save(p, query, total);
  }
#pragma unroll
  for (int c = 0; c < PerLane; ++c) {
    const int col = channel + c * warp_lanes;
    if (query < p.seq && col < p.dim) {
      p.out[p.at(query) + col] = static_cast<T>(total == 0 ? 0 : sums[c] / total);
    }
  }
}

template <class T, int PerLane>
__global__ void __launch_bounds__(block_threads) simt_attention(const Problem<T> whole) {
  const int64_t tiles_per_head = ceil_div(whole.seq, simt_queries);
  const Problem<T> p = whole.for_head(blockIdx.x / tiles_per_head);
  const int first_query = static_cast<int>(blockIdx.x % tiles_per_head) * simt_queries;
  const int lane = static_cast<int>(threadIdx.x) % warp_lanes;
  const int query = first_query + static_cast<int>(threadIdx.x) / warp_lanes * warp_queries;
  const int channel = static_cast<int>(blockIdx.y) * PerLane * warp_lanes + lane;
  const int key_end = p.key_end(first_query + simt_queries);

  Softmax softmax[warp_queries];
  float sums[warp_queries * PerLane] = {};
  for (int key = 0; key < key_end; key += warp_lanes) {
    float weights[warp_queries] = {};
    simt_products(p, first_query, key, weights);
#pragma unroll
    for (int i = 0; i < warp_queries; ++i) {
      const float score =
          p.drops(query + i, key + lane) ? -INFINITY : p.score(weights[i], query + i, key + lane);
      const float factor = softmax[i].raise(warp_max(score));
      weights[i] = softmax[i].weigh(score);
#pragma unroll
      for (int c = 0; c < PerLane; ++c) {
        sums[i * PerLane + c] *= factor;
      }
    }
    for (int j = 0; j < min(warp_lanes, key_end - key); ++j) {
#pragma unroll
      for (int i = 0; i < warp_queries * PerLane; ++i) {
        const int col = channel + i % PerLane * warp_lanes;
        const float value = col < p.dim ? static_cast<float>(p.v[p.at(key + j) + col]) : 0.0F;
        sums[i] += __shfl_sync(all_lanes, weights[i / PerLane], j) * value;
      }
    }
  }
#pragma unroll
  for (int i = 0; i < warp_queries; ++i) {
    simt_store<PerLane>(p, softmax[i], &sums[i * PerLane], query + i, channel);
  }
}

template <class T, int PerLane>
void launch_simt(const Problem<T>& p, cudaStream_t stream) {
  const dim3 grid(grid_of(p.heads * ceil_div(p.seq, simt_queries)),
                  ceil_div(p.dim, int64_t{PerLane} * warp_lanes));
  simt_attention<T, PerLane><<<grid, block_threads, 0, stream>>>(p);
}

template <class T>
Problem<T> problem_of(const ulpgate::Call& call) {
  const ulpgate::TensorView q = call.input("q");
  const ulpgate::TensorView k = call.input("k");
  if (k.size(2) > max_tokens) {
    throw std::length_error("there are more keys than 32-bit positions allow");
  }
  const bool ends_align = call.has_attribute("align") && call.text("align") == "bottom_right";
  return {.q = q.data<T>(),
          .k = k.data<T>(),
          .v = call.input("v").data<T>(),
          .keep = call.has_input("keep") ? call.input("keep").data<uint8_t>() : nullptr,
          .out = call.output().data<T>(),
          .log_sums = call.has_input("grad_out") ? call.workspace<float>() : nullptr,
          .heads = q.size(0) * q.size(1),
          .group = static_cast<int>(q.size(1) / k.size(1)),
          .seq = static_cast<int>(q.size(2)),
          .keys = static_cast<int>(k.size(2)),
          .dim = static_cast<int>(q.size(3)),
          .causal = call.flag("causal"),
          .lead = ends_align ? static_cast<int>(k.size(2) - q.size(2)) : 0,
          .scale_log2 = static_cast<float>(call.real("scale") * std::numbers::log2e)};
}

/// Whether the tiled kernels above can take it.
bool is_plain(const ulpgate::Call& call) {
  const auto has = [&](const char* name) {
    return call.has_input(name) || call.has_attribute(name) || call.has_output(name);
  };
  return std::ranges::none_of(std::array{"window", "softcap", "bias", "alibi_slopes", "sinks",
                                         "lse", "cu_seqlens_q", "block_table", "layout"},
                              has) &&
         call.input("q").size(-1) == call.input("v").size(-1);
}

uint64_t workspace_bytes(const ulpgate::Call& call) {
  return is_plain(call) ? backward_bytes(call) : saved_bytes(call);
}

template <class T>
void launch_as(const ulpgate::Call& call) {
  if (!is_plain(call)) {
    launch_with_features(rules_of<T>(call), call.stream());
    return;
  }
  const Problem<T> p = problem_of<T>(call);
  auto chosen = launch_simt<T, 2>;
  if constexpr (sizeof(T) == 2) {
    chosen = p.dim <= 128 ? launch_flash<T, 128> : chosen;
    chosen = p.dim <= 64 ? launch_flash<T, 64> : chosen;
    chosen = p.dim <= 32 ? launch_flash<T, 32> : chosen;
  } else {
    chosen = p.dim <= 32 ? launch_simt<T, 1> : chosen;
  }
  chosen(p, call.stream());
  if (call.has_input("grad_out")) {
    launch_backward(call, p);
  }
  ulpgate::check(cudaGetLastError());
}

void launch(const ulpgate::Call& call) {
  ulpgate::dispatch(call, [&](auto element) { launch_as<decltype(element)>(call); });
}

}  // namespace

ULPGATE_KERNEL(ulpgate::Kernel("flash_attention", "attention", launch)
                   .features({"gqa", "cross_length", "mask", "window", "softcap", "bias", "alibi",
                              "sinks", "lse", "value_dim", "varlen", "paged", "backward"})
                   .workspace(workspace_bytes)
                   .limit("seq", 1, max_tokens)
                   .limit("dim", 1, 1 << 20));

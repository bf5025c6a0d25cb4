// out = (silu(x w_gateᵀ) · x w_upᵀ) w_downᵀ, in two launches of one tiled product.
//
// The first multiplies x by both weights at once and applies the activation to the fp32
// accumulators, so that only `hidden` is ever rounded and written. The second is plain.
#include "tensor_core.cuh"

namespace {

constexpr int tile = 64;
constexpr int block_threads = 128;

/// out[m, n] from a[m, k] and `Weights` matrices [n, k]. Two weights are a gate and its values.
template <class T, int Weights>
struct Product {
  const T* a;
  const T* weights[Weights];
  T* out;
  int64_t m;
  int64_t n;
  int64_t k;

  [[nodiscard]] __device__ int64_t first_row() const {
    return blockIdx.x / ceil_div(n, tile) * tile;
  }
  [[nodiscard]] __device__ int64_t first_col() const {
    return blockIdx.x % ceil_div(n, tile) * tile;
  }

  /// `first` and `last` are the sums of the first and the last weight.
  __device__ void store(int64_t row, int64_t col, float first, float last) const {
    if (row < m && col < n) {
      out[row * n + col] =
          static_cast<T>(Weights == 2 ? first / (1 + __expf(-first)) * last : last);
    }
  }
};

template <class T, int Weights, int Depth>
struct Stage {
  Tile<T, tile, Depth> a;
  Tile<T, tile, Depth> weights[Weights];
};

/// Calls `consume` on each stage of `Depth` terms in turn, while the next is on its way.
template <int Depth, class T, int Weights, class Consume>
__device__ void for_each_stage(const Product<T, Weights>& p, Consume consume) {
  __shared__ Stage<T, Weights, Depth> stages[2];
  const int64_t row = p.first_row();
  const int64_t col = p.first_col();
  const auto fetch = [&](int64_t term) {
    if (term < p.k) {
      auto& stage = stages[term / Depth % 2];
      stage.a.fetch(p.a + row * p.k + term, p.k, p.m - row, p.k - term);
#pragma unroll
      for (int w = 0; w < Weights; ++w) {
        stage.weights[w].fetch(p.weights[w] + col * p.k + term, p.k, p.n - col, p.k - term);
      }
    }
    commit_fetches();
  };
  fetch(0);
  for (int64_t term = 0; term < p.k; term += Depth) {
    // After this barrier the current stage has landed, and no warp still reads the other one.
    await_fetches<0>();
    __syncthreads();
    fetch(term + Depth);
    consume(stages[term / Depth % 2]);
  }
}

/// For 16-bit types. Each warp takes 16 columns of the tile, as four bands of 16 rows.
template <class T, int Weights>
__global__ void __launch_bounds__(block_threads) tensor_core_product(const Product<T, Weights> p) {
  constexpr int depth = 32;
  constexpr int bands = tile / 16;
  const int lane = static_cast<int>(threadIdx.x) % warp_lanes;
  const int warp_start = static_cast<int>(threadIdx.x) / warp_lanes * 16;
  const int64_t row = p.first_row();
  float sums[Weights][bands][2][4] = {};

  for_each_stage<depth>(p, [&](const Stage<T, Weights, depth>& stage) {
#pragma unroll
    for (int term = 0; term < depth; term += 16) {
      Fragment weights[Weights];
#pragma unroll
      for (int w = 0; w < Weights; ++w) {
        weights[w] = stage.weights[w].right_factors(warp_start, term);
      }
#pragma unroll
      for (int band = 0; band < bands; ++band) {
        if (16 * band < p.m - row) {
          const Fragment a = stage.a.left_factor(16 * band, term);
#pragma unroll
          for (int i = 0; i < 2 * Weights; ++i) {
            multiply_add<T>(sums[i / 2][band][i % 2], a, weights[i / 2], i % 2);
          }
        }
      }
    }
  });

  const int64_t col = p.first_col() + warp_start + lane % 4 * 2;
#pragma unroll
  for (int i = 0; i < bands * 8; ++i) {
    const int band = i / 8;
    const int half = i / 4 % 2;
    const int element = i % 4;
    p.store(row + (16 * band + element / 2 * 8 + lane / 4), col + (8 * half + element % 2),
            sums[0][band][half][element], sums[Weights - 1][band][half][element]);
  }
}

/// For fp32, whose precision tensor cores lack. Each warp takes 16 rows of the tile, and each
/// thread 8 of those rows by 4 columns that lie 16 apart.
template <int Weights>
__global__ void __launch_bounds__(block_threads) simt_product(const Product<float, Weights> p) {
  constexpr int depth = 16;
  constexpr int thread_rows = 8;
  constexpr int thread_cols = 4;
  const int thread_row = static_cast<int>(threadIdx.x) / 16 * thread_rows;
  const int thread_col = static_cast<int>(threadIdx.x) % 16;
  const int64_t row = p.first_row() + thread_row;
  float sums[Weights * thread_cols][thread_rows] = {};

  for_each_stage<depth>(p, [&](const Stage<float, Weights, depth>& stage) {
#pragma unroll 1
    for (int term = 0; term < depth && row < p.m; term += 4) {
      float4 a[thread_rows];
#pragma unroll
      for (int r = 0; r < thread_rows; ++r) {
        a[r] = *reinterpret_cast<const float4*>(&stage.a.values[thread_row + r][term]);
      }
#pragma unroll
      for (int i = 0; i < Weights * thread_cols; ++i) {
        const float4 b = *reinterpret_cast<const float4*>(
            &stage.weights[i / thread_cols].values[thread_col + i % thread_cols * 16][term]);
#pragma unroll
        for (int r = 0; r < thread_rows; ++r) {
          sums[i][r] += a[r].x * b.x;
          sums[i][r] += a[r].y * b.y;
          sums[i][r] += a[r].z * b.z;
          sums[i][r] += a[r].w * b.w;
        }
      }
    }
  });

  const int64_t col = p.first_col() + thread_col;
#pragma unroll
  for (int i = 0; i < thread_rows * thread_cols; ++i) {
    const int r = i / thread_cols;
    const int c = i % thread_cols;
    p.store(row + r, col + int64_t{16} * c, sums[c][r], sums[(Weights - 1) * thread_cols + c][r]);
  }
}

template <class T, int Weights>
void multiply(const Product<T, Weights>& p, cudaStream_t stream) {
  const unsigned grid = grid_of(ceil_div(p.m, tile) * ceil_div(p.n, tile));
  if constexpr (sizeof(T) == 2) {
    tensor_core_product<<<grid, block_threads, 0, stream>>>(p);
  } else {
    simt_product<<<grid, block_threads, 0, stream>>>(p);
  }
  ulpgate::check(cudaGetLastError());
}

template <class T>
void launch_as(const ulpgate::Call& call) {
  const auto input = [&](const char* name) { return call.input(name).data<T>(); };
  const int64_t tokens = call.input("x").size(0);
  const int64_t h = call.input("x").size(1);
  const int64_t i = call.input("w_gate").size(0);
  T* hidden = call.workspace<T>();
  multiply<T, 2>({input("x"), {input("w_gate"), input("w_up")}, hidden, tokens, i, h},
                 call.stream());
  multiply<T, 1>({hidden, {input("w_down")}, call.output().data<T>(), tokens, h, i}, call.stream());
}

void launch(const ulpgate::Call& call) {
  ulpgate::dispatch(call, [&](auto element) { launch_as<decltype(element)>(call); });
}

uint64_t hidden_bytes(const ulpgate::Call& call) {
  const int64_t element_bytes = call.dtype() == ULPGATE_FP32 ? 4 : 2;
  return call.input("x").size(0) * call.input("w_gate").size(0) * element_bytes;
}

}  // namespace

ULPGATE_KERNEL(ulpgate::Kernel("swiglu_mlp_fused", "swiglu_mlp", launch).workspace(hidden_bytes));

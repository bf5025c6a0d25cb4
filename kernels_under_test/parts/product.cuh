// A tiled matrix product with fp32 sums. What becomes of them is up to a `Store`, so that an
// activation or a scale is applied before the one rounding.
#pragma once

#include "tensor_core.cuh"

constexpr int tile = 64;
constexpr int product_threads = 128;

/// a[m, k] times the transpose of each of `Weights` matrices [n, k].
template <class T, int Weights>
struct Product {
  const T* a;
  const T* weights[Weights];
  int64_t m;
  int64_t n;
  int64_t k;

  [[nodiscard]] unsigned blocks() const { return grid_of(ceil_div(m, tile) * ceil_div(n, tile)); }
  [[nodiscard]] __device__ int64_t first_row() const {
    return blockIdx.x / ceil_div(n, tile) * tile;
  }
  [[nodiscard]] __device__ int64_t first_col() const {
    return blockIdx.x % ceil_div(n, tile) * tile;
  }

  /// Hands `store` the sum for each weight at one place, if that place exists.
  template <class Store>
  __device__ void finish(const Store& store, int64_t row, int64_t col,
                         const float (&sums)[Weights]) const {
    if (row < m && col < n) {
      store(row, col, n, sums);
    }
  }
};

template <class T>
struct PlainStore {
  T* out;

  __device__ void operator()(int64_t row, int64_t col, int64_t n, const float (&sums)[1]) const {
    out[row * n + col] = static_cast<T>(sums[0]);
  }
};

/// The tensor cores' step for a 16-bit type.
template <class T>
struct Mma {
  __device__ static void add(float (&sum)[4], const Fragment& a, const Fragment& b, int half) {
    multiply_add<T>(sum, a, b, half);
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

/// For 8-bit and 16-bit types. Each warp takes 16 columns of the tile, as four bands of 16 rows.
template <class Step, class T, int Weights, class Store>
__global__ void __launch_bounds__(product_threads)
    tensor_core_product(const Product<T, Weights> p, const Store store) {
  constexpr int step_terms = 32 / sizeof(T);
  constexpr int depth = 2 * step_terms;
  constexpr int bands = tile / 16;
  const int lane = static_cast<int>(threadIdx.x) % warp_lanes;
  const int warp_start = static_cast<int>(threadIdx.x) / warp_lanes * 16;
  const int64_t row = p.first_row();
  float sums[Weights][bands][2][4] = {};

  for_each_stage<depth>(p, [&](const Stage<T, Weights, depth>& stage) {
#pragma unroll
    for (int term = 0; term < depth; term += step_terms) {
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
            Step::add(sums[i / 2][band][i % 2], a, weights[i / 2], i % 2);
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
    float results[Weights];
#pragma unroll
    for (int w = 0; w < Weights; ++w) {
      results[w] = sums[w][band][half][element];
    }
    p.finish(store, row + (16 * band + element / 2 * 8 + lane / 4), col + (8 * half + element % 2),
             results);
  }
}

/// For fp32, whose precision tensor cores lack. Each warp takes 16 rows of the tile, and each
/// thread 8 of those rows by 4 columns that lie 16 apart.
template <int Weights, class Store>
__global__ void __launch_bounds__(product_threads)
    simt_product(const Product<float, Weights> p, const Store store) {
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
    float results[Weights];
#pragma unroll
    for (int w = 0; w < Weights; ++w) {
      results[w] = sums[w * thread_cols + c][r];
    }
    p.finish(store, row + r, col + int64_t{16} * c, results);
  }
}

/// On tensor cores, with `Step` in place of Mma.
template <class Step, class T, int Weights, class Store>
void multiply_with(const Product<T, Weights>& p, const Store& store, cudaStream_t stream) {
  tensor_core_product<Step><<<p.blocks(), product_threads, 0, stream>>>(p, store);
  ulpgate::check(cudaGetLastError());
}

template <class T, int Weights, class Store>
void multiply(const Product<T, Weights>& p, const Store& store, cudaStream_t stream) {
  if constexpr (sizeof(T) == 2) {
    multiply_with<Mma<T>>(p, store, stream);
  } else {
    simt_product<<<p.blocks(), product_threads, 0, stream>>>(p, store);
    ulpgate::check(cudaGetLastError());
  }
}

// A matrix product on CUDA cores, whose factors are whatever two functions give: transposed,
// dequantised, or those of one group.
#pragma once

#include "warp.cuh"

constexpr int gathered_tile = warp_lanes;
constexpr int gathered_warps = 4;

/// out[row, col] is the sum over terms of left(row, term) · right(col, term).
struct Extent {
  int64_t first_row;
  int64_t row_end;
  int64_t first_term;
  int64_t term_end;
  int64_t cols;
};

/// A row-major matrix, or its transpose, as fp32.
template <class T>
struct Strided {
  const T* data;
  int64_t row_stride;
  int64_t col_stride;

  [[nodiscard]] __device__ float operator()(int64_t row, int64_t col) const {
    return static_cast<float>(data[row * row_stride + col * col_stride]);
  }
};

template <class Matrix>
struct Transposed {
  Matrix matrix;

  [[nodiscard]] __device__ float operator()(int64_t i, int64_t j) const { return matrix(j, i); }
};

template <class T>
struct Rounding {
  T* out;
  int64_t cols;
  const T* bias = nullptr;

  __device__ void operator()(int64_t row, int64_t col, float sum) const {
    out[row * cols + col] =
        static_cast<T>(bias == nullptr ? sum : sum + static_cast<float>(bias[col]));
  }
};

/// The whole block computes the tile whose corner is (e.first_row, first_col).
template <class Left, class Right, class Store>
__device__ void multiply_tile(const Left& left, const Right& right, const Store& store,
                              const Extent& e, int64_t first_col) {
  constexpr int warp_rows = gathered_tile / gathered_warps;
  __shared__ float lefts[gathered_tile][gathered_tile];
  __shared__ float rights[gathered_tile][gathered_tile + 1];
  const int lane = static_cast<int>(threadIdx.x) % warp_lanes;
  const int own = static_cast<int>(threadIdx.x) / warp_lanes * warp_rows;
  float sums[warp_rows] = {};
  for (int64_t term = e.first_term; term < e.term_end; term += gathered_tile) {
    __syncthreads();
#pragma unroll 1
    for (int i = own; i < own + warp_rows && term + lane < e.term_end; ++i) {
      lefts[i][lane] = e.first_row + i < e.row_end ? left(e.first_row + i, term + lane) : 0;
      rights[i][lane] = first_col + i < e.cols ? right(first_col + i, term + lane) : 0;
    }
    __syncthreads();
    const auto terms = static_cast<int>(
        e.first_row + own < e.row_end ? min(e.term_end - term, int64_t{gathered_tile}) : 0);
    for (int t = 0; t < terms; ++t) {
#pragma unroll
      for (int i = 0; i < warp_rows; ++i) {
        sums[i] += lefts[own + i][t] * rights[lane][t];
      }
    }
  }
#pragma unroll
  for (int i = 0; i < warp_rows; ++i) {
    if (e.first_row + own + i < e.row_end && first_col + lane < e.cols) {
      store(e.first_row + own + i, first_col + lane, sums[i]);
    }
  }
}

template <class Left, class Right, class Store>
__global__ void gathered_product(const Left left, const Right right, const Store store, Extent e) {
  const int64_t across = ceil_div(e.cols, gathered_tile);
  e.first_row = blockIdx.x / across * gathered_tile;
  multiply_tile(left, right, store, e, blockIdx.x % across * gathered_tile);
}

struct ProductSizes {
  int64_t rows;
  int64_t cols;
  int64_t terms;
};

template <class Left, class Right, class Store>
void multiply_gathered(const Left& left, const Right& right, const Store& store, ProductSizes sizes,
                       cudaStream_t stream) {
  const unsigned grid =
      grid_of(ceil_div(sizes.rows, gathered_tile) * ceil_div(sizes.cols, gathered_tile));
  gathered_product<<<grid, gathered_warps * warp_lanes, 0, stream>>>(
      left, right, store, Extent{0, sizes.rows, 0, sizes.terms, sizes.cols});
  ulpgate::check(cudaGetLastError());
}

/// Both gradients of x weightᵀ.
template <class T, class Matrix, class Gradient>
void multiply_backward(const ulpgate::Call& call, const Matrix& x, const Matrix& weight,
                       const Gradient& grad) {
  const int64_t tokens = call.input("x").size(0);
  const int64_t k = call.input("x").size(1);
  const int64_t n = call.input("weight").size(0);
  multiply_gathered(grad, Transposed<Matrix>{weight},
                    Rounding<T>{call.output("grad_x").data<T>(), k}, {tokens, k, n}, call.stream());
  multiply_gathered(Transposed<Gradient>{grad}, Transposed<Matrix>{x},
                    Rounding<T>{call.output("grad_weight").data<T>(), k}, {n, k, tokens},
                    call.stream());
}

template <class T>
Strided<T> matrix_of(const ulpgate::TensorView& tensor) {
  return {tensor.data<T>(), tensor.size(-1), 1};
}

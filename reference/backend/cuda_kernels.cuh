// The kernels of the CUDA backend. What they compute is defined in backend.h and functions/.
#pragma once

#include <utility>

#include "reference/backend/functions/list.h"

namespace ulpgate::cuda {

inline constexpr int block_threads = Step::max_lanes;
/// A block of a product has a tile of this many rows and columns.
inline constexpr int product_tile = 64;

__device__ inline Index first_element() {
  return static_cast<Index>(blockIdx.x) * block_threads + threadIdx.x;
}

__device__ inline Index grid_threads() {
  return static_cast<Index>(gridDim.x) * block_threads;
}

template <class Function, std::size_t... In>
__device__ auto results_at(const Function& function, const Step& step, Index row, Index col,
                           std::index_sequence<In...> /*operands*/) {
  return functions::as_results(function(step.operands[In].at(row, col)...));
}

template <class Function, std::size_t Operands, std::size_t Count>
__global__ void each_element(const Function function, const Step step) {
  for (Index i = first_element(); i < step.rows * step.cols; i += grid_threads()) {
    const auto results = results_at(function, step, i / step.cols, i % step.cols,
                                    std::make_index_sequence<Operands>());
#pragma unroll
    for (std::size_t result = 0; result < Count; ++result) {
      step.results[result][i] = results[result];
    }
  }
}

/// Each row has `lanes` threads.
template <class Function, std::size_t Operands, std::size_t Count>
__global__ void each_row(const Function function, const Step step, const int lanes) {
  __shared__ double held[Count][block_threads];
  const int thread = static_cast<int>(threadIdx.x);
  const int lane = thread % lanes;
  const Index row = first_element() / lanes;
  double own[Count];
#pragma unroll
  for (std::size_t i = 0; i < Count; ++i) {
    own[i] = functions::lane_start(i + 1 <= Function::maxima);
  }
  for (Index col = lane; row < step.rows && col < step.cols; col += lanes) {
    const auto results = results_at(function, step, row, col, std::make_index_sequence<Operands>());
#pragma unroll
    for (std::size_t i = 0; i < Count; ++i) {
      own[i] = functions::combined(i + 1 <= Function::maxima, own[i], results[i]);
    }
  }
  for (int half = lanes / 2; half > 0; half /= 2) {
#pragma unroll
    for (std::size_t i = 0; i < Count; ++i) {
      if (lane >= half && lane < 2 * half) {
        held[i][thread] = own[i];
      }
    }
    __syncthreads();
#pragma unroll
    for (std::size_t i = 0; i < Count; ++i) {
      if (lane < half) {
        own[i] = functions::combined(i + 1 <= Function::maxima, own[i], held[i][thread + half]);
      }
    }
  }
#pragma unroll
  for (std::size_t i = 0; i < Count; ++i) {
    if (lane == 0 && row < step.rows) {
      step.results[i][row] = own[i];
    }
  }
}

static __global__ void gather(const Gather work) {
  for (Index i = first_element(); i < work.rows * work.cols; i += grid_threads()) {
    const Index row = i / work.cols;
    const Index col = i % work.cols;
    work.out[row * work.out_row_step + col] = work.at(row, col);
  }
}

inline constexpr int product_depth = 16;
using FactorTile = double[product_depth][product_tile + 1];

/// Zeros stand in beyond the factor's `count` rows and its terms.
__device__ inline void load_tile(FactorTile& tile, const double* factor, Index count, Index step,
                                 Index terms, Index term_step) {
  for (int i = static_cast<int>(threadIdx.x); i < product_depth * product_tile;
       i += block_threads) {
    // Neighbouring threads read neighbouring addresses.
    const int term = term_step == 1 ? i % product_depth : i / product_tile;
    const int row = term_step == 1 ? i / product_depth : i % product_tile;
    tile[term][row] = row < count && term < terms ? factor[row * step + term * term_step] : 0;
  }
}

/// Each thread has 4 by 4 of its block's tile.
template <bool IsAbsorbed>
__global__ void multiply(const Product work, const Index row_tiles, const Index col_tiles) {
  constexpr int side = 16;
  constexpr int share = product_tile / side;
  __shared__ FactorTile a;
  __shared__ FactorTile b;
  const Index member = blockIdx.x / (row_tiles * col_tiles);
  const Index first_row = blockIdx.x / col_tiles % row_tiles * product_tile;
  const Index first_col = blockIdx.x % col_tiles * product_tile;
  const int own_row = static_cast<int>(threadIdx.x) / side;
  const int own_col = static_cast<int>(threadIdx.x) % side;
  const auto place_of = [&](int i) -> Index {
    const Index row = first_row + own_row + i / share * side;
    const Index col = first_col + own_col + i % share * side;
    return row < work.rows && col < work.cols ? (member * work.rows + row) * work.cols + col : -1;
  };
  double sums[share * share] = {};
  double half_ulps[share * share] = {};
#pragma unroll
  for (int i = 0; i < share * share; ++i) {
    half_ulps[i] = IsAbsorbed && place_of(i) >= 0 ? work.half_ulps[place_of(i)] : 0;
  }
  for (Index first = 0; first < work.terms; first += product_depth) {
    load_tile(a, work.a + member * work.batch_step + first_row * work.a_step + first,
              work.rows - first_row, work.a_step, work.terms - first, 1);
    load_tile(
        b, work.b + member * work.batch_step + first_col * work.b_step + first * work.b_term_step,
        work.cols - first_col, work.b_step, work.terms - first, work.b_term_step);
    __syncthreads();
    for (int term = 0; term < product_depth && first_row + own_row < work.rows; ++term) {
#pragma unroll
      for (int i = 0; i < share * share; ++i) {
        const double left = a[term][own_row + i / share * side];
        const double right = b[term][own_col + i % share * side];
        sums[i] = IsAbsorbed ? sums[i] + functions::absorbed_term(left * right, half_ulps[i])
                             : fma(left, right, sums[i]);
      }
    }
    __syncthreads();
  }
#pragma unroll
  for (int i = 0; i < share * share; ++i) {
    if (place_of(i) >= 0) {
      work.out[place_of(i)] = sums[i];
    }
  }
}

/// Each block has a table of its own, and takes one row after another.
static __global__ void count_repeats(const Repeats work, unsigned* tables, const int bits) {
  __shared__ unsigned long long pairs;
  const Index slots = Index{1} << static_cast<unsigned>(bits);
  unsigned* counts = tables + blockIdx.x * slots;
  for (Index row = blockIdx.x; row < work.rows; row += gridDim.x) {
    for (Index slot = threadIdx.x; slot < slots; slot += block_threads) {
      counts[slot] = 0;
    }
    if (threadIdx.x == 0) {
      pairs = 0;
    }
    __syncthreads();
    const double per_unit = work.classes_per_unit(row);
    unsigned long long own = 0;
    for (Index col = threadIdx.x; col < work.cols && per_unit != 0; col += block_threads) {
      if (const std::uint32_t level =
              Repeats::class_of(work.values[row * work.cols + col], per_unit)) {
        own += atomicAdd(counts + Repeats::slot_of(level, bits), 1U);
      }
    }
    atomicAdd(&pairs, own);
    __syncthreads();
    if (threadIdx.x == 0) {
      work.out[row] = static_cast<double>(pairs);
    }
  }
}

}  // namespace ulpgate::cuda

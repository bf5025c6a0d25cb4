// What the kernels that stream over rows share: 16-byte accesses, and reductions along a row.
//
// blockDim.x threads share a row, and a block takes blockDim.y rows.
#pragma once

#include <algorithm>
#include <cmath>

#include "warp.cuh"

constexpr int max_threads = 512;

/// The elements in the widest access.
template <class T>
constexpr int vector_width = 16 / sizeof(T);

template <class T, int Width>
struct alignas(sizeof(T) * Width) Vector {
  T values[Width];
};

/// Neighbouring elements of a row, as the arithmetic sees them.
template <int Width>
struct Chunk {
  float values[Width];

  __device__ float& operator[](int i) { return values[i]; }
  __device__ float operator[](int i) const { return values[i]; }
};

template <int Width, class T>
__device__ Chunk<Width> load(const T* source) {
  const auto vector = *reinterpret_cast<const Vector<T, Width>*>(source);
  Chunk<Width> chunk;
#pragma unroll
  for (int j = 0; j < Width; ++j) {
    chunk[j] = static_cast<float>(vector.values[j]);
  }
  return chunk;
}

template <int Width, class T>
__device__ void store(T* target, const Chunk<Width>& chunk) {
  Vector<T, Width> vector;
#pragma unroll
  for (int j = 0; j < Width; ++j) {
    vector.values[j] = static_cast<T>(chunk[j]);
  }
  *reinterpret_cast<Vector<T, Width>*>(target) = vector;
}

/// Whether rows of `n` elements in all these tensors can be taken a whole vector at a time.
template <class T, class... Others>
bool takes_vectors(int64_t n, const T* first, const Others*... others) {
  return n % vector_width<T> == 0 && (is_vector_aligned(first) && ... && is_vector_aligned(others));
}

/// Gives each thread about four chunks. The order of a row's sums depends on its length alone.
struct RowLaunch {
  dim3 block;
  unsigned grid;

  RowLaunch(int64_t rows, int64_t chunks) {
    constexpr int chunks_per_thread = 4;
    const int64_t warps = ceil_div(chunks, int64_t{warp_lanes} * chunks_per_thread);
    block = dim3(std::min<int64_t>(warps * warp_lanes, max_threads), warps == 1 ? 4 : 1);
    grid = grid_of(ceil_div(rows, block.y));
  }
};

__device__ inline int64_t own_row() {
  return static_cast<int64_t>(blockIdx.x) * blockDim.y + threadIdx.y;
}

/// Calls `body` with the first column of each of this thread's chunks of a row of `n`.
template <int Width, class Body>
__device__ void for_each_chunk(int64_t n, Body body) {
#pragma unroll 1
  for (int64_t col = int64_t{threadIdx.x} * Width; col < n; col += int64_t{blockDim.x} * Width) {
    body(col);
  }
}

/// Lane w gets warp w's value. A row that takes several warps has its own block.
__device__ inline float gather_warps(float value, float padding) {
  __shared__ float values[max_threads / warp_lanes];
  const unsigned lane = threadIdx.x % warp_lanes;
  if (lane == 0) {
    values[threadIdx.x / warp_lanes] = value;
  }
  __syncthreads();
  value = lane < blockDim.x / warp_lanes ? values[lane] : padding;
  // The next reduction writes to the same place.
  __syncthreads();
  return value;
}

/// The sum over the threads that share a row.
__device__ inline float row_sum(float value) {
  value = warp_sum(value);
  return blockDim.x == warp_lanes ? value : warp_sum(gather_warps(value, 0));
}

__device__ inline float row_max(float value) {
  value = warp_max(value);
  return blockDim.x == warp_lanes ? value : warp_max(gather_warps(value, -INFINITY));
}

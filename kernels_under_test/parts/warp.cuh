// Warp-wide reductions and launch arithmetic that all the kernels use.
#pragma once

#include <ulpgate/kernel.h>

#include <algorithm>
#include <cstdint>

constexpr int warp_lanes = 32;
constexpr unsigned all_lanes = 0xffffffffU;

__host__ __device__ constexpr int64_t ceil_div(int64_t a, int64_t b) {
  return (a + b - 1) / b;
}

/// Every lane gets the sum over its group of `Lanes` neighbours.
template <int Lanes = warp_lanes>
__device__ float warp_sum(float value) {
#pragma unroll
  for (int distance = Lanes / 2; distance > 0; distance /= 2) {
    value += __shfl_xor_sync(all_lanes, value, distance);
  }
  return value;
}

template <int Lanes = warp_lanes>
__device__ float warp_max(float value) {
#pragma unroll
  for (int distance = Lanes / 2; distance > 0; distance /= 2) {
    value = fmaxf(value, __shfl_xor_sync(all_lanes, value, distance));
  }
  return value;
}

__host__ __device__ inline bool is_vector_aligned(const void* pointer) {
  return reinterpret_cast<uintptr_t>(pointer) % 16 == 0;
}

/// A one-dimensional grid, which is the only kind that can be longer than 65,535.
inline unsigned grid_of(int64_t blocks) {
  if (blocks > INT32_MAX) {
    throw std::length_error("the problem needs more blocks than a grid holds");
  }
  return static_cast<unsigned>(blocks);
}

/// The thread's number in a one-dimensional grid.
__device__ inline int64_t own_thread() {
  return int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
}

/// The size of a block in which each thread takes one of `items`, with no idle warp if they are
/// few.
inline unsigned threads_for(int64_t items) {
  constexpr int64_t max_warps = 4;
  return std::clamp<int64_t>(ceil_div(items, warp_lanes), 1, max_warps) * warp_lanes;
}

/// Launches at least one thread for each of `items`.
template <class Kernel, class... Arguments>
void launch_for_each(Kernel kernel, int64_t items, cudaStream_t stream,
                     const Arguments&... arguments) {
  const unsigned threads = threads_for(items);
  kernel<<<grid_of(ceil_div(items, threads)), threads, 0, stream>>>(arguments...);
}

// out = x / sqrt(mean(x²) + eps) · weight, in the two rounding orders that frameworks use.
//
// blockDim.x threads share a row, and a block takes blockDim.y rows. Each row is read twice; the
// second time it comes from the cache.
#include <algorithm>

#include "warp.cuh"

namespace {

enum class Order : uint8_t {
  fused,  // one rounding, at the end
  llama,  // the normalised value is rounded before the weight multiplies it
};

constexpr int most_threads = 512;

template <class T, int Width>
struct alignas(sizeof(T) * Width) Vector {
  T values[Width];
};

/// The sum over the threads that share a row. A row that takes several warps has its own block.
__device__ float row_sum(float value) {
  __shared__ float warp_sums[most_threads / warp_lanes];
  value = warp_sum(value);
  if (blockDim.x == warp_lanes) {
    return value;
  }
  const unsigned lane = threadIdx.x % warp_lanes;
  if (lane == 0) {
    warp_sums[threadIdx.x / warp_lanes] = value;
  }
  __syncthreads();
  return warp_sum(lane < blockDim.x / warp_lanes ? warp_sums[lane] : 0.0F);
}

template <class T, int Width, Order RoundingOrder>
__global__ void __launch_bounds__(most_threads)
    rms_norm(const T* __restrict__ x, const T* __restrict__ weight, T* __restrict__ out,
             int64_t rows, int64_t n, float eps) {
  using Chunk = Vector<T, Width>;
  const int64_t row = static_cast<int64_t>(blockIdx.x) * blockDim.y + threadIdx.y;
  if (row >= rows) {
    return;
  }
  const auto* x_row = reinterpret_cast<const Chunk*>(x + row * n);
  const int64_t chunks = n / Width;

  float squares = 0;
  for (int64_t i = threadIdx.x; i < chunks; i += blockDim.x) {
    const Chunk chunk = x_row[i];
#pragma unroll
    for (int j = 0; j < Width; ++j) {
      const auto value = static_cast<float>(chunk.values[j]);
      squares += value * value;
    }
  }
  const float inverse_rms = rsqrtf(row_sum(squares) / static_cast<float>(n) + eps);

  for (int64_t i = threadIdx.x; i < chunks; i += blockDim.x) {
    const Chunk weights = reinterpret_cast<const Chunk*>(weight)[i];
    Chunk chunk = x_row[i];
#pragma unroll
    for (int j = 0; j < Width; ++j) {
      float normalised = static_cast<float>(chunk.values[j]) * inverse_rms;
      if constexpr (RoundingOrder == Order::llama) {
        normalised = static_cast<float>(static_cast<T>(normalised));
      }
      chunk.values[j] = static_cast<T>(normalised * static_cast<float>(weights.values[j]));
    }
    reinterpret_cast<Chunk*>(out + row * n)[i] = chunk;
  }
}

template <class T, Order RoundingOrder>
void launch_as(const ulpgate::Call& call) {
  constexpr int width = 16 / sizeof(T);
  constexpr int chunks_per_thread = 4;
  const T* x = call.input("x").data<T>();
  const T* weight = call.input("weight").data<T>();
  T* out = call.output().data<T>();
  const int64_t rows = call.input("x").size(0);
  const int64_t n = call.input("x").size(1);

  const bool vectors =
      n % width == 0 && is_vector_aligned(x) && is_vector_aligned(weight) && is_vector_aligned(out);
  const int64_t warps = ceil_div(vectors ? n / width : n, int64_t{warp_lanes} * chunks_per_thread);
  const dim3 block(std::min<int64_t>(warps * warp_lanes, most_threads), warps == 1 ? 4 : 1);
  const auto kernel = vectors ? rms_norm<T, width, RoundingOrder> : rms_norm<T, 1, RoundingOrder>;
  kernel<<<grid_of(ceil_div(rows, block.y)), block, 0, call.stream()>>>(
      x, weight, out, rows, n, static_cast<float>(call.real("eps")));
  ulpgate::check(cudaGetLastError());
}

template <Order RoundingOrder>
void launch(const ulpgate::Call& call) {
  ulpgate::dispatch(call, [&](auto element) { launch_as<decltype(element), RoundingOrder>(call); });
}

}  // namespace

ULPGATE_KERNEL(ulpgate::Kernel("rms_norm_fused", "rms_norm", launch<Order::fused>));
ULPGATE_KERNEL(ulpgate::Kernel("rms_norm_llama", "rms_norm", launch<Order::llama>));

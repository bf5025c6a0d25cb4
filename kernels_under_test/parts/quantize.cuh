// A scale for each block of x, and then x / scale in a narrow format. A warp takes one block, and
// then a thread one byte of the output.
#pragma once

#include "codes.cuh"

template <class Element>
struct Quantiser {
  using T = Element;

  const T* x;
  uint8_t* out;
  uint8_t* scale_bytes;
  Codes scales;
  int64_t rows, n, row_blocks;
  Block block;
  UlpgateDtype format;
  float tensor_scale;

  static Quantiser of(const ulpgate::Call& call) {
    const ulpgate::TensorView x = call.input("x");
    const ulpgate::TensorView scale = call.output("scale");
    return {x.data<T>(),
            call.output().data<uint8_t>(),
            scale.data<uint8_t>(),
            Codes::of(scale),
            x.size(0),
            x.size(1),
            scale.size(0),
            Block::of(call.pair("block"), x),
            call.output().dtype(),
            call.has_attribute("tensor_scale") ? static_cast<float>(call.real("tensor_scale")) : 1};
  }

  [[nodiscard]] __device__ float size_of(float value) const { return fabsf(value); }
  [[nodiscard]] __device__ float divided(float value, float scale) const {
    return scale == 0 ? 0 : value / scale;
  }
  /// The biased exponent of an e8m0 scale, by the rule of the OCP specification.
  [[nodiscard]] __device__ int exponent_for(float amax, float largest) const {
    return max(static_cast<int>(__float_as_uint(amax) >> 23U) - ilogbf(largest), 0);
  }
};

/// `Q` is a Quantiser, or derives from one.
template <class Q>
__global__ void find_scales(const Q p) {
  const int64_t number = own_thread() / warp_lanes;
  if (number >= p.row_blocks * p.scales.cols) {
    return;
  }
  const int64_t first_row = number / p.scales.cols * p.block.rows;
  const int64_t first_col = number % p.scales.cols * p.block.cols;
  const int64_t cols = min(p.block.cols, p.n - first_col);
  const int64_t elements = min(p.block.rows, p.rows - first_row) * cols;
  float amax = 0;
  for (int64_t i = threadIdx.x % warp_lanes; i < elements; i += warp_lanes) {
    amax = fmaxf(
        amax,
        p.size_of(static_cast<float>(p.x[(first_row + i / cols) * p.n + first_col + i % cols])));
  }
  amax = warp_max(amax) / p.tensor_scale;
  const float largest = narrow_of(p.format).largest;
  if (threadIdx.x % warp_lanes != 0) {
    return;
  }
  if (p.scales.dtype == ULPGATE_FP32) {
    reinterpret_cast<float*>(p.scale_bytes)[number] = amax / largest;
  } else {
    p.scale_bytes[number] = p.scales.dtype == ULPGATE_E8M0
                                ? p.exponent_for(amax, largest)
                                : narrow_of(p.scales.dtype).encode(amax / largest);
  }
}

template <class Q>
__device__ unsigned code_at(const Q& p, int64_t place) {
  const float scale =
      p.scales(place / p.n / p.block.rows, place % p.n / p.block.cols) * p.tensor_scale;
  const unsigned code =
      narrow_of(p.format).encode(p.divided(static_cast<float>(p.x[place]), scale));
  // int8 has two's complement, and not a sign.
  return p.format == ULPGATE_INT8 && code >= 128 ? 128 - code : code;
}

template <class Q>
__global__ void find_codes(const Q p, int64_t bytes) {
  if (const int64_t byte = own_thread(); byte < bytes) {
    p.out[byte] = p.format == ULPGATE_E2M1 ? code_at(p, 2 * byte) | code_at(p, 2 * byte + 1) << 4U
                                           : code_at(p, byte);
  }
}

template <class Q>
void launch_quantiser(const Q& p, cudaStream_t stream) {
  const int64_t bytes = p.rows * p.n / (p.format == ULPGATE_E2M1 ? 2 : 1);
  launch_for_each(find_scales<Q>, p.row_blocks * p.scales.cols * warp_lanes, stream, p);
  launch_for_each(find_codes<Q>, bytes, stream, p, bytes);
}

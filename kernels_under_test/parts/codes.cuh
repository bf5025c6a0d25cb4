// Narrow floating-point codes, to and from fp32, on any arch.
#pragma once

#include <cmath>

#include "warp.cuh"

struct Narrow {
  int bits;
  int fraction_bits;
  int min_exponent;  // of a normal number
  float largest;

  /// To nearest even, and saturating.
  [[nodiscard]] __device__ unsigned encode(float x) const {
    const float size = fminf(fabsf(x), largest);
    const int exponent = max(static_cast<int>(__float_as_uint(size) >> 23U) - 127, min_exponent);
    // A carry out of the fraction raises the exponent, as it should.
    const int rank = ((exponent - min_exponent) << fraction_bits) +
                     __float2int_rn(size * two_to_the(fraction_bits - exponent));
    const unsigned sign_bit = 1U << (bits - 1);
    return isnan(x) ? sign_bit - 1 : rank | (x < 0 ? sign_bit : 0);
  }

  [[nodiscard]] __device__ float decode(unsigned code) const {
    const auto rank = static_cast<int>(code & ((1U << (bits - 1)) - 1));
    const int binade = max((rank >> fraction_bits) - 1, 0);
    const float size = static_cast<float>(rank - (binade << fraction_bits)) *
                       two_to_the(min_exponent + binade - fraction_bits);
    return copysignf(size > largest ? NAN : size, (code >> (bits - 1) & 1U) != 0 ? -1.0F : 1.0F);
  }

  __device__ static float two_to_the(int exponent) {
    return __uint_as_float((exponent + 127) << 23);
  }
};

/// int8 counts as one whose values are all subnormal.
__host__ __device__ inline Narrow narrow_of(UlpgateDtype dtype) {
  switch (dtype) {
    case ULPGATE_E5M2:
      return {8, 2, -14, 57344};
    case ULPGATE_E2M1:
      return {4, 1, 0, 6};
    case ULPGATE_INT8:
      return {8, 7, 7, 127};
    default:
      return {8, 3, -6, 448};
  }
}

/// A matrix of fp8 or fp4 codes, or of scales in any of their formats.
struct Codes {
  const uint8_t* data;
  UlpgateDtype dtype;
  int64_t cols;

  static Codes of(const ulpgate::TensorView& tensor) {
    return {tensor.data<uint8_t>(), tensor.dtype(), tensor.rank() == 1 ? 1 : tensor.size(1)};
  }

  [[nodiscard]] __device__ float operator()(int64_t row, int64_t col) const {
    const int64_t place = row * cols + col;
    switch (dtype) {
      case ULPGATE_FP32:
        return reinterpret_cast<const float*>(data)[place];
      case ULPGATE_E8M0:
        return data[place] == 255 ? NAN : ldexpf(1, data[place] - 127);
      case ULPGATE_E2M1:
        return narrow_of(dtype).decode(data[place / 2] >> (place % 2 * 4));
      default:
        return narrow_of(dtype).decode(data[place]);
    }
  }
};

/// The extents of a block, of which -1 is a whole dimension.
struct Block {
  int64_t rows;
  int64_t cols;

  static Block of(std::pair<int64_t, int64_t> given, const ulpgate::TensorView& matrix) {
    const auto extent = [](int64_t own, int64_t all) { return own < 0 ? all : std::min(own, all); };
    return {extent(given.first, matrix.size(0)), extent(given.second, matrix.size(1))};
  }
};

/// Codes, each times the scale of its block.
struct Dequantised {
  Codes codes;
  Codes scales;
  Block block;

  /// Without an attribute that says otherwise, each row is a block.
  static Dequantised of(const ulpgate::Call& call, const std::string& name) {
    const std::string attribute = name + "_block";
    const ulpgate::TensorView codes = call.input(name);
    return {Codes::of(codes), Codes::of(call.input(name + "_scale")),
            Block::of(call.has_attribute(attribute) ? call.pair(attribute)
                                                    : std::pair<int64_t, int64_t>(1, -1),
                      codes)};
  }

  [[nodiscard]] __device__ float operator()(int64_t row, int64_t col) const {
    return codes(row, col) * scales(row / block.rows, col / block.cols);
  }
};

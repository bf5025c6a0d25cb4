// linear's block scales, bias and fp8 gradients, broken on purpose.
#pragma once

#include "../parts/codes.cuh"
#include "../parts/gathered_product.cuh"

enum class Slip : uint8_t {
  none,
  last_block_unscaled,
  one_weight_scale_row,
  bias_twice,
  bias_by_tile,
  gradient_as_e4m3,
  gradient_unscaled,
};

struct SlippedFactor {
  Dequantised right;
  Slip slip;

  [[nodiscard]] __device__ float operator()(int64_t row, int64_t col) const {
    const bool is_partial = col >= right.codes.cols / right.block.cols * right.block.cols;
    if (slip == Slip::gradient_unscaled || (slip == Slip::last_block_unscaled && is_partial)) {
      return right.codes(row, col);
    }
    return slip == Slip::one_weight_scale_row
               ? right.codes(row, col) * right.scales(0, col / right.block.cols)
               : right(row, col);
  }
};

struct SlippedStore {
  Rounding<__nv_bfloat16> right;
  Slip slip;

  __device__ void operator()(int64_t row, int64_t col, float sum) const {
    if (slip == Slip::bias_by_tile) {
      sum += static_cast<float>(right.bias[col % 128]) - static_cast<float>(right.bias[col]);
    }
    right(row, col, slip == Slip::bias_twice ? sum + static_cast<float>(right.bias[col]) : sum);
  }
};

inline ulpgate::Kernel slipped(const char* name, Slip slip,
                               std::initializer_list<const char*> features) {
  using T = __nv_bfloat16;
  const auto launch = [slip](const ulpgate::Call& call) {
    const ulpgate::TensorView out = call.output();
    const ProductSizes sizes = {out.size(0), out.size(1), call.input("x").size(1)};
    const SlippedStore store = {{out.data<T>(), out.size(1),
                                 call.has_input("bias") ? call.input("bias").data<T>() : nullptr},
                                slip};
    if (!call.has_input("x_scale")) {
      multiply_gathered(matrix_of<T>(call.input("x")), matrix_of<T>(call.input("weight")), store,
                        sizes, call.stream());
      return;
    }
    const Dequantised x = Dequantised::of(call, "x");
    const Dequantised weight = Dequantised::of(call, "weight");
    const bool goes_backward = call.has_input("grad_out");
    multiply_gathered(x, SlippedFactor{weight, goes_backward ? Slip::none : slip}, store, sizes,
                      call.stream());
    if (goes_backward) {
      SlippedFactor grad = {Dequantised::of(call, "grad_out"), slip};
      grad.right.codes.dtype =
          slip == Slip::gradient_as_e4m3 ? ULPGATE_E4M3 : grad.right.codes.dtype;
      multiply_backward<T>(call, x, weight, grad);
    }
  };
  return ulpgate::Kernel(name, "linear", launch).dtypes({ULPGATE_BF16}).features(features);
}

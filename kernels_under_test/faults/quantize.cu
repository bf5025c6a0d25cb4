// The quantiser, broken on purpose: the real kernels, with a flaw in one of their steps.
#include "../parts/quantize.cuh"
#include "flawed.cuh"

namespace {

using T = __nv_bfloat16;

enum class Flaw : uint8_t { none, signed_maximum, zero_block_nan, floor_of_quotient };

struct FlawedQuantiser : Quantiser<T> {
  Flaw flaw;

  [[nodiscard]] __device__ float size_of(float value) const {
    return flaw == Flaw::signed_maximum ? value : Quantiser::size_of(value);
  }
  [[nodiscard]] __device__ float divided(float value, float scale) const {
    return flaw == Flaw::zero_block_nan ? value / scale : Quantiser::divided(value, scale);
  }
  [[nodiscard]] __device__ int exponent_for(float amax, float largest) const {
    return flaw == Flaw::floor_of_quotient ? Quantiser::exponent_for(amax / largest, 1)
                                           : Quantiser::exponent_for(amax, largest);
  }
};

ulpgate::Kernel with(const char* name, Flaw flaw) {
  const auto launch = [flaw](const ulpgate::Call& call) {
    launch_quantiser(FlawedQuantiser{Quantiser<T>::of(call), flaw}, call.stream());
    ulpgate::check(cudaGetLastError());
  };
  return ulpgate::Kernel(name, "quantize", launch).dtypes({ULPGATE_BF16});
}

}  // namespace

ULPGATE_KERNEL(with("quantize_control", Flaw::none));
// Semantics: it takes no absolute value.
ULPGATE_KERNEL(with("quantize_signed_maximum", Flaw::signed_maximum));
// An unstable formula: a block of zeros gives 0 / 0.
ULPGATE_KERNEL(with("quantize_zero_block_nan", Flaw::zero_block_nan));
// Semantics: an e8m0 scale is often half as large as it should be.
ULPGATE_KERNEL(with("quantize_floor_of_quotient", Flaw::floor_of_quotient));

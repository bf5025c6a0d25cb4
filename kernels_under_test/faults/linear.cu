// The linear layer, broken on purpose. A thread takes each element.
#include <cuda_fp8.h>

#include "flawed.cuh"
#include "linear_features.cuh"
#include "linear_hopper.cuh"

namespace {

enum class Flaw : uint8_t {
  none,
  narrow_accumulator,
  no_tail,
  one_scale,
};

constexpr int block_threads = 64;

template <class T>
struct Problem {
  const float* x_scale;  // null unless the factors are fp8, as is weight_scale
  const float* weight_scale;
  T* out;
  int64_t tokens;
  int64_t n;
  int64_t k;
};

template <class T, class X, class Weight>
__global__ void linear(const X* x, const Weight* weight, const Problem<T> p, Flaw flaw) {
  const int64_t place = int64_t{blockIdx.x} * block_threads + threadIdx.x;
  const int64_t row = place / p.n;
  const int64_t col = place % p.n;
  if (row >= p.tokens) {
    return;
  }
  float sum = 0;
#pragma unroll 1
  for (int64_t i = 0; i < p.k - (flaw == Flaw::no_tail ? p.k % 8 : 0); ++i) {
    sum += static_cast<float>(x[row * p.k + i]) * static_cast<float>(weight[col * p.k + i]);
    sum = flaw == Flaw::narrow_accumulator && i % 16 == 15 ? through<T>(sum) : sum;
  }
  if (p.x_scale != nullptr) {
    sum = sum * p.x_scale[flaw == Flaw::one_scale ? 0 : row] * p.weight_scale[col];
  }
  p.out[place] = static_cast<T>(sum);
}

struct Launcher {
  template <class T>
  static void run(const ulpgate::Call& call, Flaw flaw) {
    switch (call.input("x").dtype()) {
      case ULPGATE_E4M3:
        return run_on<T, __nv_fp8_e4m3, __nv_fp8_e4m3>(call, flaw);
      case ULPGATE_E5M2:
        return run_on<T, __nv_fp8_e5m2, __nv_fp8_e4m3>(call, flaw);
      default:
        return run_on<T, T, T>(call, flaw);
    }
  }

  template <class T, class X, class Weight>
  static void run_on(const ulpgate::Call& call, Flaw flaw) {
    const ulpgate::TensorView x = call.input("x");
    const ulpgate::TensorView weight = call.input("weight");
    const auto scale = [&](const char* name) {
      return call.has_input(name) ? call.input(name).data<float>() : nullptr;
    };
    const Problem<T> p = {scale("x_scale"), scale("weight_scale"), call.output().data<T>(),
                          x.size(0),        weight.size(0),        x.size(1)};
    linear<<<grid_of(ceil_div(p.tokens * p.n, block_threads)), block_threads, 0, call.stream()>>>(
        x.data<X>(), weight.data<Weight>(), p, flaw);
  }
};

ulpgate::Kernel with(const char* name, Flaw flaw) {
  return flawed<Launcher>(name, "linear", flaw).dtypes({ULPGATE_BF16});
}

}  // namespace

ULPGATE_KERNEL(with("linear_control", Flaw::none).features({"fp8"}));
// A missing upcast.
ULPGATE_KERNEL(with("linear_narrow_accumulator", Flaw::narrow_accumulator));
// A tail size.
ULPGATE_KERNEL(with("linear_no_tail", Flaw::no_tail));
// Semantics: the first token's scale is taken for the whole tensor's.
ULPGATE_KERNEL(with("linear_one_scale", Flaw::one_scale).features({"fp8"}));
// Two for each of the other features.
ULPGATE_KERNEL(slipped("linear_bias_control", Slip::none, {"only_bias", "block_scales"}));
ULPGATE_KERNEL(slipped("linear_gradient_control", Slip::none, {"only_fp8_backward", "backward"}));
ULPGATE_KERNEL(slipped("linear_last_block_unscaled", Slip::last_block_unscaled,
                       {"only_block_scales"}));
ULPGATE_KERNEL(slipped("linear_one_weight_scale_row", Slip::one_weight_scale_row,
                       {"only_block_scales"}));
ULPGATE_KERNEL(slipped("linear_bias_twice", Slip::bias_twice, {"only_bias"}));
ULPGATE_KERNEL(slipped("linear_bias_by_tile", Slip::bias_by_tile, {"only_bias"}));
ULPGATE_KERNEL(slipped("linear_gradient_as_e4m3", Slip::gradient_as_e4m3,
                       {"only_fp8_backward", "backward"}));
ULPGATE_KERNEL(slipped("linear_gradient_unscaled", Slip::gradient_unscaled,
                       {"only_fp8_backward", "backward"}));
// On Hopper. `selftest` reads these names: "hopper" needs sm_90a, and so does "async", which on a
// GPU may also pass or hang.
ULPGATE_KERNEL(pipelined("linear_hopper_control", PipelineFlaw::none));
ULPGATE_KERNEL(pipelined("linear_hopper_wrong_swizzle", PipelineFlaw::wrong_swizzle));
ULPGATE_KERNEL(pipelined("linear_async_no_tile_wait", PipelineFlaw::no_tile_wait));
ULPGATE_KERNEL(pipelined("linear_async_no_stage_wait", PipelineFlaw::no_stage_wait));
ULPGATE_KERNEL(pipelined("linear_async_no_sum_wait", PipelineFlaw::no_sum_wait));
ULPGATE_KERNEL(pipelined("linear_async_no_wgmma_fence", PipelineFlaw::no_wgmma_fence));
ULPGATE_KERNEL(pipelined("linear_async_stale_phase", PipelineFlaw::stale_phase));
ULPGATE_KERNEL(pipelined("linear_async_early_release", PipelineFlaw::early_release));
ULPGATE_KERNEL(pipelined("linear_async_too_few_bytes", PipelineFlaw::too_few_bytes));
ULPGATE_KERNEL(pipelined("linear_async_too_many_bytes", PipelineFlaw::too_many_bytes));

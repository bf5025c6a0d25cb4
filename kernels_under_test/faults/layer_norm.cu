// layer_norm, broken on purpose. A warp takes each row.
#include "flawed.cuh"

namespace {

enum class Flaw : uint8_t {
  none,
  one_pass_variance,
  eps_outside,
  sample_variance,
};

template <class T>
__global__ void layer_norm(const T* x, const T* weight, const T* bias, T* out, int64_t n, float eps,
                           Flaw flaw) {
  x += blockIdx.x * n;
  out += blockIdx.x * n;
  const auto count = static_cast<float>(n);

  float sum = 0;
  for (int64_t i = threadIdx.x; i < n; i += warp_lanes) {
    sum += static_cast<float>(x[i]);
  }
  const float mean = warp_sum(sum) / count;

  const float centre = flaw == Flaw::one_pass_variance ? 0 : mean;
  float squares = 0;
  for (int64_t i = threadIdx.x; i < n; i += warp_lanes) {
    const float deviation = static_cast<float>(x[i]) - centre;
    squares += deviation * deviation;
  }
  float variance =
      warp_sum(squares) / (flaw == Flaw::sample_variance ? fmaxf(count - 1, 1) : count);
  if (flaw == Flaw::one_pass_variance) {
    variance = fmaxf(variance - mean * mean, 0);
  }

  const float factor =
      flaw == Flaw::eps_outside ? 1 / (sqrtf(variance) + eps) : rsqrtf(variance + eps);
  for (int64_t i = threadIdx.x; i < n; i += warp_lanes) {
    const float normalised = (static_cast<float>(x[i]) - mean) * factor;
    out[i] =
        static_cast<T>(normalised * static_cast<float>(weight[i]) + static_cast<float>(bias[i]));
  }
}

struct Launcher {
  template <class T>
  static void run(const ulpgate::Call& call, Flaw flaw) {
    const ulpgate::TensorView x = call.input("x");
    layer_norm<T><<<grid_of(x.size(0)), warp_lanes, 0, call.stream()>>>(
        x.data<T>(), call.input("weight").data<T>(), call.input("bias").data<T>(),
        call.output().data<T>(), x.size(1), static_cast<float>(call.real("eps")), flaw);
  }
};

ulpgate::Kernel with(const char* name, Flaw flaw,
                     std::initializer_list<UlpgateDtype> dtypes = {ULPGATE_BF16}) {
  return flawed<Launcher>(name, "layer_norm", flaw).dtypes(dtypes);
}

}  // namespace

ULPGATE_KERNEL(with("layer_norm_control", Flaw::none, {ULPGATE_FP32, ULPGATE_BF16}));
// Unstable formulas. bf16 cannot hold an offset that is large enough for fp32 squares to cancel.
ULPGATE_KERNEL(with("layer_norm_one_pass_variance", Flaw::one_pass_variance, {ULPGATE_FP32}));
ULPGATE_KERNEL(with("layer_norm_eps_outside", Flaw::eps_outside));
// Semantics.
ULPGATE_KERNEL(with("layer_norm_sample_variance", Flaw::sample_variance));

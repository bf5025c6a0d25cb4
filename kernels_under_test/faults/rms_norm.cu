// rms_norm, broken on purpose. A block of four warps takes each row.
#include "flawed.cuh"

namespace {

enum class Flaw : uint8_t {
  none,
  no_upcast,
  squares_overflow,
  row_in_16_bits,
  offset_in_32_bits,
  ignores_stride,
  rounded_factor,
  no_tail,
  no_barrier,
  atomic_sum,
  order_by_batch,
  eps_outside,
  unzeroed_scratch,
  scales_input,
  fixed_eps,
  truncates,
};

constexpr int block_warps = 4;

template <class T>
struct Problem {
  T* x;
  const T* weight;
  T* out;
  float* scratch;
  int64_t n;
  int64_t row_stride;
  int64_t x_step;
  int64_t weight_step;
  float eps;
};

__device__ float block_sum(float value, float* scratch, Flaw flaw) {
  __shared__ float sums[block_warps];
  value = warp_sum(value);
  const bool is_atomic = flaw == Flaw::atomic_sum || flaw == Flaw::unzeroed_scratch;
  if (is_atomic) {
    if (threadIdx.x % warp_lanes == 0) {
      atomicAdd(scratch, value);
    }
    __syncthreads();
    return *static_cast<volatile float*>(scratch);
  }
  if (threadIdx.x % warp_lanes == 0) {
    sums[threadIdx.x / warp_lanes] = value;
  }
  if (flaw != Flaw::no_barrier) {
    __syncthreads();
  }
  float total = 0;
  for (unsigned warp = 0; warp < blockDim.x / warp_lanes; ++warp) {
    total += sums[warp];
  }
  return total;
}

template <class T>
__device__ float inverse_rms(float mean_square, float eps, Flaw flaw) {
  switch (flaw) {
    case Flaw::no_upcast:
      return through<T>(rsqrtf(through<T>(through<T>(mean_square) + eps)));
    case Flaw::rounded_factor:
      return through<T>(rsqrtf(mean_square + eps));
    case Flaw::eps_outside:
      return 1 / (sqrtf(mean_square) + eps);
    default:
      return rsqrtf(mean_square + (flaw == Flaw::fixed_eps ? 1e-6F : eps));
  }
}

template <class T>
__global__ void rms_norm(const Problem<T> p, Flaw flaw) {
  const int64_t row = flaw == Flaw::row_in_16_bits ? static_cast<uint16_t>(blockIdx.x) : blockIdx.x;
  const int64_t start = row * (flaw == Flaw::ignores_stride ? p.n : p.row_stride);
  T* x = p.x + (flaw == Flaw::offset_in_32_bits ? static_cast<uint32_t>(start) : start);
  const bool is_narrow = flaw == Flaw::no_upcast || flaw == Flaw::squares_overflow;

  float squares = 0;
  for (int64_t i = threadIdx.x; i < p.n - (flaw == Flaw::no_tail ? p.n % 8 : 0); i += blockDim.x) {
    const auto value = static_cast<float>(x[i * p.x_step]);
    squares += is_narrow ? through<T>(value * value) : value * value;
  }
  const float mean_square = block_sum(squares, p.scratch + row, flaw) / static_cast<float>(p.n);
  const float factor = inverse_rms<T>(mean_square, p.eps, flaw);
  for (int64_t i = threadIdx.x; i < p.n; i += blockDim.x) {
    const float normalised = static_cast<float>(x[i * p.x_step]) * factor;
    if (flaw == Flaw::scales_input) {
      x[i * p.x_step] = static_cast<T>(normalised);
    }
    const float result = (flaw == Flaw::no_upcast ? through<T>(normalised) : normalised) *
                         static_cast<float>(p.weight[i * p.weight_step]);
    p.out[row * p.n + i] = static_cast<T>(flaw == Flaw::truncates ? truncated<T>(result) : result);
  }
}

uint64_t scratch_bytes(const ulpgate::Call& call) {
  return call.input("x").size(0) * sizeof(float);
}

struct Launcher {
  template <class T>
  static void run(const ulpgate::Call& call, Flaw flaw) {
    const ulpgate::TensorView x = call.input("x");
    const ulpgate::TensorView weight = call.input("weight");
    if (flaw == Flaw::atomic_sum) {
      ulpgate::check(cudaMemsetAsync(call.workspace(), 0, scratch_bytes(call), call.stream()));
    }
    const bool has_one_warp = x.size(1) <= 64 || (flaw == Flaw::order_by_batch && x.size(0) > 8);
    rms_norm<T>
        <<<grid_of(x.size(0)), warp_lanes*(has_one_warp ? 1 : block_warps), 0, call.stream()>>>(
            {x.data<T>(), weight.data<T>(), call.output().data<T>(), call.workspace<float>(),
             x.size(1), x.stride(0), x.stride(1), weight.stride(0),
             static_cast<float>(call.real("eps"))},
            flaw);
  }
};

ulpgate::Kernel with(const char* name, Flaw flaw,
                     std::initializer_list<UlpgateDtype> dtypes = {ULPGATE_BF16}) {
  return flawed<Launcher>(name, "rms_norm", flaw)
      .dtypes(dtypes)
      .features({"any_strides", "huge_index"})
      .workspace(scratch_bytes);
}

}  // namespace

ULPGATE_KERNEL(with("rms_norm_control", Flaw::none, {ULPGATE_FP32, ULPGATE_FP16, ULPGATE_BF16}));
// Missing upcasts.
ULPGATE_KERNEL(with("rms_norm_no_upcast", Flaw::no_upcast, {ULPGATE_FP16, ULPGATE_BF16}));
ULPGATE_KERNEL(with("rms_norm_squares_overflow", Flaw::squares_overflow, {ULPGATE_FP16}));
// Index overflows.
ULPGATE_KERNEL(with("rms_norm_row_in_16_bits", Flaw::row_in_16_bits));
ULPGATE_KERNEL(with("rms_norm_offset_in_32_bits", Flaw::offset_in_32_bits));
// Strides.
ULPGATE_KERNEL(with("rms_norm_ignores_stride", Flaw::ignores_stride));
// Rounding order.
ULPGATE_KERNEL(with("rms_norm_rounded_factor", Flaw::rounded_factor));
// Tail sizes.
ULPGATE_KERNEL(with("rms_norm_no_tail", Flaw::no_tail));
// Races and nondeterminism.
ULPGATE_KERNEL(with("rms_norm_no_barrier", Flaw::no_barrier));
ULPGATE_KERNEL(with("rms_norm_atomic_sum", Flaw::atomic_sum, {ULPGATE_FP32}));
ULPGATE_KERNEL(with("rms_norm_order_by_batch", Flaw::order_by_batch, {ULPGATE_FP32}));
// Unstable formulas.
ULPGATE_KERNEL(with("rms_norm_eps_outside", Flaw::eps_outside));
// Uninitialised memory.
ULPGATE_KERNEL(with("rms_norm_unzeroed_scratch", Flaw::unzeroed_scratch));
// Semantics and aliasing.
ULPGATE_KERNEL(with("rms_norm_scales_input", Flaw::scales_input));
ULPGATE_KERNEL(with("rms_norm_fixed_eps", Flaw::fixed_eps));
// Truncation.
ULPGATE_KERNEL(with("rms_norm_truncates", Flaw::truncates));

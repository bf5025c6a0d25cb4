// The SwiGLU MLP, broken on purpose. A thread takes each element of each of the two launches.
#include "flawed.cuh"

namespace {

enum class Flaw : uint8_t {
  none,
  narrow_accumulator,
  swapped,
  exp_overflow,
  no_last_block,
  adds_to_output,
  truncated_hidden,
};

constexpr int block_threads = 64;

template <class T>
__device__ float dot(const T* a, const T* b, int64_t length, Flaw flaw) {
  float sum = 0;
  for (int64_t i = 0; i < length; ++i) {
    sum += static_cast<float>(a[i]) * static_cast<float>(b[i]);
    sum = flaw == Flaw::narrow_accumulator && i % 16 == 15 ? through<T>(sum) : sum;
  }
  return sum;
}

/// out[m, n] from a[m, k] and weights [n, k]. With `gates`, it is the hidden layer.
template <class T>
__global__ void product(const T* a, const T* gates, const T* weights, T* out, int64_t elements,
                        int64_t n, int64_t k, Flaw flaw) {
  const int64_t place = int64_t{blockIdx.x} * block_threads + threadIdx.x;
  if (place >= elements) {
    return;
  }
  float result = dot(a + place / n * k, weights + place % n * k, k, flaw);
  if (gates != nullptr) {
    const float gate = dot(a + place / n * k, gates + place % n * k, k, flaw);
    result *=
        gate * (flaw == Flaw::exp_overflow ? expf(gate) / (1 + expf(gate)) : 1 / (1 + expf(-gate)));
    result = flaw == Flaw::truncated_hidden ? truncated<T>(result) : result;
  } else if (flaw == Flaw::adds_to_output) {
    result += 0 * static_cast<float>(out[place]);  // a GEMM's beta of 0
  }
  out[place] = static_cast<T>(result);
}

struct Launcher {
  template <class T>
  static void run(const ulpgate::Call& call, Flaw flaw) {
    const auto input = [&](const char* name) { return call.input(name).data<const T>(); };
    const int64_t tokens = call.input("x").size(0);
    const int64_t h = call.input("x").size(1);
    const int64_t i = call.input("w_gate").size(0);
    const bool swaps = flaw == Flaw::swapped;
    product<T><<<grid_of(ceil_div(tokens * i, block_threads)), block_threads, 0, call.stream()>>>(
        input("x"), input(swaps ? "w_up" : "w_gate"), input(swaps ? "w_gate" : "w_up"),
        call.workspace<T>(), tokens * i, i, h, flaw);
    const int64_t blocks = flaw == Flaw::no_last_block ? tokens * h / block_threads
                                                       : ceil_div(tokens * h, block_threads);
    product<T><<<grid_of(blocks), block_threads, 0, call.stream()>>>(
        call.workspace<T>(), nullptr, input("w_down"), call.output().data<T>(), tokens * h, h, i,
        flaw);
  }
};

ulpgate::Kernel with(const char* name, Flaw flaw) {
  return flawed<Launcher>(name, "swiglu_mlp", flaw)
      .dtypes({ULPGATE_BF16})
      .workspace([](const ulpgate::Call& call) {
        return call.input("x").size(0) * call.input("w_gate").size(0) * sizeof(__nv_bfloat16);
      });
}

}  // namespace

ULPGATE_KERNEL(with("swiglu_mlp_control", Flaw::none));
// A missing upcast.
ULPGATE_KERNEL(with("swiglu_mlp_narrow_accumulator", Flaw::narrow_accumulator));
// Semantics.
ULPGATE_KERNEL(with("swiglu_mlp_swapped", Flaw::swapped));
// An unstable formula.
ULPGATE_KERNEL(with("swiglu_mlp_exp_overflow", Flaw::exp_overflow));
// A tail size.
ULPGATE_KERNEL(with("swiglu_mlp_no_last_block", Flaw::no_last_block));
// Uninitialised memory.
ULPGATE_KERNEL(with("swiglu_mlp_adds_to_output", Flaw::adds_to_output));
// Truncation.
ULPGATE_KERNEL(with("swiglu_mlp_truncated_hidden", Flaw::truncated_hidden));

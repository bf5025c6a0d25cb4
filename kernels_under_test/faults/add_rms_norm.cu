// Add and norm, broken on purpose. A warp takes each row.
#include "flawed.cuh"

namespace {

using T = __nv_bfloat16;

enum class Flaw : uint8_t { none, rms_of_x, truncated_residual };

struct Problem {
  const T* x;
  const T* residual;
  const T* weight;
  T* out;
  T* sum;
  int64_t n;
  float eps;
};

__global__ void add_rms_norm(const Problem p, Flaw flaw) {
  const int64_t first = blockIdx.x * p.n;
  const auto sum_at = [&](int64_t col) {
    return static_cast<float>(p.x[first + col]) + static_cast<float>(p.residual[first + col]);
  };
  float squares = 0;
  for (int64_t col = threadIdx.x; col < p.n; col += warp_lanes) {
    const float value = flaw == Flaw::rms_of_x ? static_cast<float>(p.x[first + col]) : sum_at(col);
    squares += value * value;
  }
  const float inverse_rms = rsqrtf(warp_sum(squares) / static_cast<float>(p.n) + p.eps);
  for (int64_t col = threadIdx.x; col < p.n; col += warp_lanes) {
    p.sum[first + col] =
        static_cast<T>(flaw == Flaw::truncated_residual ? truncated<T>(sum_at(col)) : sum_at(col));
    p.out[first + col] =
        static_cast<T>(sum_at(col) * inverse_rms * static_cast<float>(p.weight[col]));
  }
}

ulpgate::Kernel with(const char* name, Flaw flaw) {
  const auto launch = [flaw](const ulpgate::Call& call) {
    const ulpgate::TensorView x = call.input("x");
    const Problem p = {x.data<T>(),
                       call.input("residual").data<T>(),
                       call.input("weight").data<T>(),
                       call.output().data<T>(),
                       call.output("residual_out").data<T>(),
                       x.size(1),
                       static_cast<float>(call.real("eps"))};
    add_rms_norm<<<grid_of(x.size(0)), warp_lanes, 0, call.stream()>>>(p, flaw);
    ulpgate::check(cudaGetLastError());
  };
  return ulpgate::Kernel(name, "add_rms_norm", launch).dtypes({ULPGATE_BF16});
}

}  // namespace

ULPGATE_KERNEL(with("add_rms_norm_control", Flaw::none));
// Semantics: the squares are taken before the residual is added.
ULPGATE_KERNEL(with("add_rms_norm_rms_of_x", Flaw::rms_of_x));
// Truncation.
ULPGATE_KERNEL(with("add_rms_norm_truncated_residual", Flaw::truncated_residual));

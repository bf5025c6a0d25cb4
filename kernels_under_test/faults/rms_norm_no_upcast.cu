// Broken on purpose: an rms_norm that never converts to fp32, as when a `.float()` is forgotten.
// Its sum of squares stalls in bf16, and overflows in fp16.
#include "../warp.cuh"

namespace {

template <class T>
__global__ void rms_norm(const T* x, const T* weight, T* out, int64_t n, float eps) {
  const int64_t start = blockIdx.x * n;
  T squares = T(0.0F);
  for (int64_t i = threadIdx.x; i < n; i += warp_lanes) {
    squares += x[start + i] * x[start + i];
  }
  for (int distance = warp_lanes / 2; distance > 0; distance /= 2) {
    squares += __shfl_xor_sync(all_lanes, squares, distance);
  }
  const T inverse_rms = hrsqrt(squares * T(1 / static_cast<float>(n)) + T(eps));
  for (int64_t i = threadIdx.x; i < n; i += warp_lanes) {
    out[start + i] = x[start + i] * inverse_rms * weight[i];
  }
}

template <class T>
void launch_as(const ulpgate::Call& call) {
  const ulpgate::TensorView x = call.input("x");
  rms_norm<<<grid_of(x.size(0)), warp_lanes, 0, call.stream()>>>(
      x.data<T>(), call.input("weight").data<T>(), call.output().data<T>(), x.size(1),
      static_cast<float>(call.real("eps")));
}

void launch(const ulpgate::Call& call) {
  if (call.dtype() == ULPGATE_FP16) {
    launch_as<__half>(call);
  } else {
    launch_as<__nv_bfloat16>(call);
  }
}

}  // namespace

ULPGATE_KERNEL(
    ulpgate::Kernel("rms_norm_no_upcast", "rms_norm", launch).dtypes({ULPGATE_FP16, ULPGATE_BF16}));

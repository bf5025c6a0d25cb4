// The least that ulpgate needs around a kernel. Try: ulpgate check --kernel examples/my_norm.cu
#include <ulpgate/kernel.h>

namespace {

// One warp for each row.
__global__ void my_norm(const __nv_bfloat16* x, const __nv_bfloat16* weight, __nv_bfloat16* out,
                        int64_t n, float eps) {
  x += blockIdx.x * n;
  out += blockIdx.x * n;
  float squares = 0;
  for (int64_t i = threadIdx.x; i < n; i += 32) {
    squares += __bfloat162float(x[i]) * __bfloat162float(x[i]);
  }
  for (int distance = 16; distance > 0; distance /= 2) {
    squares += __shfl_xor_sync(0xffffffff, squares, distance);
  }
  const float scale = rsqrtf(squares / static_cast<float>(n) + eps);
  for (int64_t i = threadIdx.x; i < n; i += 32) {
    out[i] = __float2bfloat16(__bfloat162float(x[i]) * scale * __bfloat162float(weight[i]));
  }
}

void launch(const ulpgate::Call& call) {
  const ulpgate::TensorView x = call.input("x");
  my_norm<<<x.size(0), 32, 0, call.stream()>>>(
      x.data<__nv_bfloat16>(), call.input("weight").data<__nv_bfloat16>(),
      call.output().data<__nv_bfloat16>(), x.size(1), static_cast<float>(call.real("eps")));
}

}  // namespace

ULPGATE_KERNEL(ulpgate::Kernel("my_norm", "rms_norm", launch).dtypes({ULPGATE_BF16}));

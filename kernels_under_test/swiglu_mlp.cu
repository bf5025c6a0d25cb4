// out = (silu(x w_gateᵀ) · x w_upᵀ) w_downᵀ, in two launches of one tiled product.
//
// The first multiplies x by both weights at once and applies the activation to the fp32
// accumulators, so that only `hidden` is ever rounded and written. The second is plain.
#include "parts/product.cuh"

namespace {

template <class T>
struct GatedStore {
  T* hidden;

  __device__ void operator()(int64_t row, int64_t col, int64_t n, const float (&sums)[2]) const {
    const auto [gate, up] = sums;
    hidden[row * n + col] = static_cast<T>(gate / (1 + __expf(-gate)) * up);
  }
};

template <class T>
void launch_as(const ulpgate::Call& call) {
  const auto input = [&](const char* name) { return call.input(name).data<T>(); };
  const int64_t tokens = call.input("x").size(0);
  const int64_t h = call.input("x").size(1);
  const int64_t i = call.input("w_gate").size(0);
  T* hidden = call.workspace<T>();
  multiply(Product<T, 2>{input("x"), {input("w_gate"), input("w_up")}, tokens, i, h},
           GatedStore<T>{hidden}, call.stream());
  multiply(Product<T, 1>{hidden, {input("w_down")}, tokens, h, i},
           PlainStore<T>{call.output().data<T>()}, call.stream());
}

void launch(const ulpgate::Call& call) {
  ulpgate::dispatch(call, [&](auto element) { launch_as<decltype(element)>(call); });
}

uint64_t hidden_bytes(const ulpgate::Call& call) {
  const int64_t element_bytes = call.dtype() == ULPGATE_FP32 ? 4 : 2;
  return call.input("x").size(0) * call.input("w_gate").size(0) * element_bytes;
}

}  // namespace

ULPGATE_KERNEL(ulpgate::Kernel("swiglu_mlp_fused", "swiglu_mlp", launch).workspace(hidden_bytes));

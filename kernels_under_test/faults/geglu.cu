// GEGLU, broken on purpose. A thread takes each element.
#include "flawed.cuh"

namespace {

using T = __nv_bfloat16;

enum class Flaw : uint8_t { none, always_tanh, narrow_tanh };

__global__ void geglu(const T* gate, const T* up, T* out, int64_t elements, bool is_tanh,
                      Flaw flaw) {
  if (const int64_t place = own_thread(); place < elements) {
    const auto g = static_cast<float>(gate[place]);
    const float odd = is_tanh || flaw == Flaw::always_tanh
                          ? tanhf(0.7978845608F * (g + 0.044715F * g * g * g))
                          : erff(g * 0.7071067812F);
    out[place] = static_cast<T>(g * (1 + (flaw == Flaw::narrow_tanh ? through<T>(odd) : odd)) / 2 *
                                static_cast<float>(up[place]));
  }
}

ulpgate::Kernel with(const char* name, Flaw flaw) {
  const auto launch = [flaw](const ulpgate::Call& call) {
    const ulpgate::TensorView gate = call.input("gate");
    const int64_t elements = gate.size(0) * gate.size(1);
    launch_for_each(geglu, elements, call.stream(), gate.data<T>(), call.input("up").data<T>(),
                    call.output().data<T>(), elements, call.text("approximate") == "tanh", flaw);
    ulpgate::check(cudaGetLastError());
  };
  return ulpgate::Kernel(name, "geglu", launch).dtypes({ULPGATE_BF16});
}

}  // namespace

ULPGATE_KERNEL(with("geglu_control", Flaw::none));
// Semantics: it ignores `approximate`.
ULPGATE_KERNEL(with("geglu_always_tanh", Flaw::always_tanh));
// A missing upcast: 1 + tanh cancels in 16 bits.
ULPGATE_KERNEL(with("geglu_narrow_tanh", Flaw::narrow_tanh));

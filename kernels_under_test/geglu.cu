// out = gelu(gate) · up. A thread takes one element, and its gradients if they are asked for.
#include <cmath>
#include <numbers>

#include "parts/warp.cuh"

namespace {

constexpr float root_two_over_pi = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
constexpr float cubic = 0.044715F;

/// Φ(gate), and its slope.
struct Normal {
  float cumulative;
  float density;
};

__device__ Normal exactly(float gate) {
  return {erfcf(-gate / std::numbers::sqrt2_v<float>) / 2,
          expf(-gate * gate / 2) * root_two_over_pi / 2};
}

/// (1 + tanh u) / 2 is sigmoid(2 u), which keeps its digits in the left tail.
__device__ Normal by_tanh(float gate) {
  const float power = expf(-2 * root_two_over_pi * fabsf(gate) * (1 + cubic * gate * gate));
  const float larger = 1 / (1 + power);
  const float smaller = power * larger;
  return {gate >= 0 ? larger : smaller,
          2 * larger * smaller * root_two_over_pi * (1 + 3 * cubic * gate * gate)};
}

template <class T>
struct Problem {
  const T* gate;
  const T* up;
  T* out;
  int64_t elements;
  bool is_tanh;
  const T* grad_out = nullptr;
  T* grad_gate = nullptr;
  T* grad_up = nullptr;
};

template <class T>
__global__ void geglu(const Problem<T> p) {
  const int64_t place = own_thread();
  if (place >= p.elements) {
    return;
  }
  const auto gate = static_cast<float>(p.gate[place]);
  const auto up = static_cast<float>(p.up[place]);
  const Normal normal = p.is_tanh ? by_tanh(gate) : exactly(gate);
  p.out[place] = static_cast<T>(gate * normal.cumulative * up);
  if (p.grad_out != nullptr) {
    const auto incoming = static_cast<float>(p.grad_out[place]);
    p.grad_gate[place] =
        static_cast<T>((normal.cumulative + gate * normal.density) * up * incoming);
    p.grad_up[place] = static_cast<T>(gate * normal.cumulative * incoming);
  }
}

template <class T>
void launch_as(const ulpgate::Call& call) {
  const ulpgate::TensorView gate = call.input("gate");
  Problem<T> p = {gate.data<T>(), call.input("up").data<T>(), call.output().data<T>(),
                  gate.size(0) * gate.size(1), call.text("approximate") == "tanh"};
  if (call.has_input("grad_out")) {
    p.grad_out = call.input("grad_out").data<T>();
    p.grad_gate = call.output("grad_gate").data<T>();
    p.grad_up = call.output("grad_up").data<T>();
  }
  launch_for_each(geglu<T>, p.elements, call.stream(), p);
}

void launch(const ulpgate::Call& call) {
  ulpgate::dispatch(call, [&](auto element) { launch_as<decltype(element)>(call); });
  ulpgate::check(cudaGetLastError());
}

}  // namespace

ULPGATE_KERNEL(ulpgate::Kernel("geglu_fused", "geglu", launch).features({"backward"}));

// SwiGLU, broken on purpose. A thread takes each element, and its gradients if they are asked for.
#include <numbers>

#include "flawed.cuh"

namespace {

enum class Flaw : uint8_t {
  none,
  narrow_sigmoid,
  exp_overflow,
  no_last_block,
  constant_sigmoid,
};

constexpr int block_threads = 64;

template <class T>
struct Problem {
  const T* gate;
  const T* up;
  const T* grad_out;  // null without a backward pass, as are the other gradients
  T* out;
  T* grad_gate;
  T* grad_up;
  int64_t elements;
};

template <class T>
__device__ float sigmoid(float gate, Flaw flaw) {
  switch (flaw) {
    case Flaw::narrow_sigmoid:
      // As packed 16-bit arithmetic does it, where even the exponent is a rounded product.
      return through<T>(
          1 / through<T>(1 + through<T>(exp2f(through<T>(-gate * std::numbers::log2e_v<float>)))));
    case Flaw::exp_overflow:
      return expf(gate) / (1 + expf(gate));
    default:
      return 1 / (1 + expf(-gate));
  }
}

template <class T>
__global__ void swiglu(const Problem<T> p, Flaw flaw) {
  const int64_t place = int64_t{blockIdx.x} * block_threads + threadIdx.x;
  if (place >= p.elements) {
    return;
  }
  const auto gate = static_cast<float>(p.gate[place]);
  const auto up = static_cast<float>(p.up[place]);
  const float s = sigmoid<T>(gate, flaw);
  p.out[place] = static_cast<T>(gate * s * up);
  if (p.grad_out != nullptr) {
    const auto incoming = static_cast<float>(p.grad_out[place]);
    const float slope = flaw == Flaw::constant_sigmoid ? s : s * (1 + gate * (1 - s));
    p.grad_gate[place] = static_cast<T>(slope * up * incoming);
    p.grad_up[place] = static_cast<T>(gate * s * incoming);
  }
}

struct Launcher {
  template <class T>
  static void run(const ulpgate::Call& call, Flaw flaw) {
    const ulpgate::TensorView gate = call.input("gate");
    Problem<T> p = {
        gate.data<T>(), call.input("up").data<T>(), nullptr, call.output().data<T>(), nullptr,
        nullptr,        gate.size(0) * gate.size(1)};
    if (call.has_input("grad_out")) {
      p.grad_out = call.input("grad_out").data<T>();
      p.grad_gate = call.output("grad_gate").data<T>();
      p.grad_up = call.output("grad_up").data<T>();
    }
    const int64_t blocks = flaw == Flaw::no_last_block
                               ? std::max<int64_t>(p.elements / block_threads, 1)
                               : ceil_div(p.elements, block_threads);
    swiglu<<<grid_of(blocks), block_threads, 0, call.stream()>>>(p, flaw);
  }
};

ulpgate::Kernel with(const char* name, Flaw flaw) {
  return flawed<Launcher>(name, "swiglu", flaw).dtypes({ULPGATE_BF16});
}

}  // namespace

ULPGATE_KERNEL(with("swiglu_control", Flaw::none));
ULPGATE_KERNEL(with("swiglu_backward_control", Flaw::none).features({"backward"}));
// A missing upcast.
ULPGATE_KERNEL(with("swiglu_narrow_sigmoid", Flaw::narrow_sigmoid));
// An unstable formula.
ULPGATE_KERNEL(with("swiglu_exp_overflow", Flaw::exp_overflow));
// A tail size.
ULPGATE_KERNEL(with("swiglu_no_last_block", Flaw::no_last_block));
// Semantics: the gradient lacks the term that comes through the sigmoid.
ULPGATE_KERNEL(with("swiglu_constant_sigmoid", Flaw::constant_sigmoid).features({"backward"}));

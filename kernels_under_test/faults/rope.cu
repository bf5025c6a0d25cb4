// Rotary embedding, broken on purpose. A warp takes each token of each head.
#include "flawed.cuh"

namespace {

enum class Flaw : uint8_t {
  none,
  wrong_pairing,
  halves_of_head,
  no_copy,
};

template <class T>
struct Problem {
  const T* x;
  const float* cos;
  const float* sin;
  T* out;
  int64_t seq;
  int64_t dim;
  int64_t pairs;
  bool interleaved;
};

template <class T>
__global__ void rope(const Problem<T> p, Flaw flaw) {
  const T* x = p.x + blockIdx.x * p.dim;
  T* out = p.out + blockIdx.x * p.dim;
  const int64_t angles = blockIdx.x % p.seq * p.pairs;
  const bool interleaved = p.interleaved && flaw != Flaw::wrong_pairing;
  const int64_t distance = flaw == Flaw::halves_of_head ? p.dim / 2 : p.pairs;

  for (int64_t pair = threadIdx.x; pair < p.pairs; pair += warp_lanes) {
    const int64_t first = interleaved ? 2 * pair : pair;
    const auto a = static_cast<float>(x[first]);
    const auto b = static_cast<float>(x[first + (interleaved ? 1 : distance)]);
    const float cos = p.cos[angles + pair];
    const float sin = p.sin[angles + pair];
    out[first] = static_cast<T>(a * cos - b * sin);
    out[first + (interleaved ? 1 : p.pairs)] = static_cast<T>(b * cos + a * sin);
  }
  if (flaw != Flaw::no_copy) {
    for (int64_t i = 2 * p.pairs + threadIdx.x; i < p.dim; i += warp_lanes) {
      out[i] = x[i];
    }
  }
}

struct Launcher {
  template <class T>
  static void run(const ulpgate::Call& call, Flaw flaw) {
    const ulpgate::TensorView x = call.input("x");
    const ulpgate::TensorView cos = call.input("cos");
    rope<T><<<grid_of(x.size(0) * x.size(1) * x.size(2)), warp_lanes, 0, call.stream()>>>(
        {x.data<T>(), cos.data<float>(), call.input("sin").data<float>(), call.output().data<T>(),
         x.size(2), x.size(3), cos.size(1), call.flag("interleaved")},
        flaw);
  }
};

ulpgate::Kernel with(const char* name, Flaw flaw) {
  return flawed<Launcher>(name, "rope", flaw).dtypes({ULPGATE_BF16});
}

}  // namespace

ULPGATE_KERNEL(with("rope_control", Flaw::none));
// Semantics.
ULPGATE_KERNEL(with("rope_wrong_pairing", Flaw::wrong_pairing));
ULPGATE_KERNEL(with("rope_halves_of_head", Flaw::halves_of_head));
// Uninitialised memory.
ULPGATE_KERNEL(with("rope_no_copy", Flaw::no_copy));

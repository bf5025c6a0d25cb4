// Masked softmax, broken on purpose. A warp takes each row.
#include <cfloat>
#include <cmath>

#include "flawed.cuh"

namespace {

enum class Flaw : uint8_t {
  none,
  empty_row_nan,
  maximum_before_mask,
  no_maximum,
};

template <class T>
struct Problem {
  const T* x;
  const uint8_t* keep;  // may be null
  T* out;
  int64_t seq;
  float scale;
  bool causal;
};

template <class T>
__global__ void softmax(const Problem<T> p, Flaw flaw) {
  const int64_t start = blockIdx.x * p.seq;
  const int64_t query = blockIdx.x % p.seq;
  const auto unmasked = [&](int64_t key) { return static_cast<float>(p.x[start + key]); };
  const auto masked = [&](int64_t key) {
    const bool is_hidden =
        (p.causal && key > query) || (p.keep != nullptr && p.keep[start + key] == 0);
    return is_hidden ? -INFINITY : unmasked(key);
  };

  float top = -FLT_MAX;
  for (int64_t key = threadIdx.x; key < p.seq; key += warp_lanes) {
    top = fmaxf(top, flaw == Flaw::maximum_before_mask ? unmasked(key) : masked(key));
  }
  top = flaw == Flaw::no_maximum ? 0 : warp_max(top);

  float sum = 0;
  for (int64_t key = threadIdx.x; key < p.seq; key += warp_lanes) {
    sum += expf((masked(key) - top) * p.scale);
  }
  sum = warp_sum(sum);
  const float divisor = sum == 0 && flaw != Flaw::empty_row_nan ? 1 : sum;
  for (int64_t key = threadIdx.x; key < p.seq; key += warp_lanes) {
    p.out[start + key] = static_cast<T>(expf((masked(key) - top) * p.scale) / divisor);
  }
}

struct Launcher {
  template <class T>
  static void run(const ulpgate::Call& call, Flaw flaw) {
    const ulpgate::TensorView x = call.input("x");
    softmax<T><<<grid_of(x.size(0) * x.size(1) * x.size(2)), warp_lanes, 0, call.stream()>>>(
        {x.data<T>(), call.has_input("keep") ? call.input("keep").data<uint8_t>() : nullptr,
         call.output().data<T>(), x.size(3), static_cast<float>(call.real("scale")),
         call.flag("causal")},
        flaw);
  }
};

ulpgate::Kernel with(const char* name, Flaw flaw) {
  return flawed<Launcher>(name, "softmax", flaw).dtypes({ULPGATE_BF16}).features({"mask"});
}

}  // namespace

ULPGATE_KERNEL(with("softmax_control", Flaw::none));
// Mask edges.
ULPGATE_KERNEL(with("softmax_empty_row_nan", Flaw::empty_row_nan));
ULPGATE_KERNEL(with("softmax_maximum_before_mask", Flaw::maximum_before_mask));
// An unstable formula.
ULPGATE_KERNEL(with("softmax_no_maximum", Flaw::no_maximum));

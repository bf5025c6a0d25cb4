// Cross-entropy, broken on purpose. A warp takes each row, and its gradient if that is asked for.
#include <cmath>

#include "flawed.cuh"

namespace {

enum class Flaw : uint8_t {
  none,
  no_maximum,
  local_smoothing,
  ignores_negatives,
  unsmoothed_gradient,
};

template <class T>
struct Problem {
  const T* logits;
  const int64_t* target;
  const float* grad_out;  // null without a backward pass, as is grad_logits
  float* out;
  T* grad_logits;
  int64_t vocab;
  int64_t shard_width;
  int64_t ignore_index;
  float smoothing;
};

template <class T>
__global__ void cross_entropy(const Problem<T> p, Flaw flaw) {
  const int64_t row = blockIdx.x;
  const int64_t target = p.target[row];
  const bool is_ignored = flaw == Flaw::ignores_negatives ? target < 0 : target == p.ignore_index;
  const auto logit = [&](int64_t i) { return static_cast<float>(p.logits[row * p.vocab + i]); };

  float top = -INFINITY;
  for (int64_t i = threadIdx.x; i < p.vocab; i += warp_lanes) {
    top = fmaxf(top, logit(i));
  }
  top = flaw == Flaw::no_maximum ? 0 : warp_max(top);

  // The first rank forgets that its shard is not the whole vocabulary.
  const int64_t smoothed = flaw == Flaw::local_smoothing ? p.shard_width : p.vocab;
  float powers = 0;
  float gaps = 0;
  for (int64_t i = threadIdx.x; i < p.vocab; i += warp_lanes) {
    powers += expf(logit(i) - top);
    gaps += i < smoothed && p.smoothing != 0 ? top - logit(i) : 0;
  }
  powers = warp_sum(powers);
  const float mean_gap = warp_sum(gaps) / static_cast<float>(smoothed);
  if (threadIdx.x == 0) {
    p.out[row] = is_ignored ? 0
                            : logf(powers) + (1 - p.smoothing) * (top - logit(target)) +
                                  p.smoothing * mean_gap;
  }

  if (p.grad_out != nullptr) {
    const float smoothing = flaw == Flaw::unsmoothed_gradient ? 0 : p.smoothing;
    for (int64_t i = threadIdx.x; i < p.vocab; i += warp_lanes) {
      const float wanted =
          (i == target ? 1 - smoothing : 0) + smoothing / static_cast<float>(p.vocab);
      const float gradient = (expf(logit(i) - top) / powers - wanted) * p.grad_out[row];
      p.grad_logits[row * p.vocab + i] = static_cast<T>(is_ignored ? 0 : gradient);
    }
  }
}

struct Launcher {
  template <class T>
  static void run(const ulpgate::Call& call, Flaw flaw) {
    const ulpgate::TensorView logits = call.input("logits");
    const bool has_backward = call.has_input("grad_out");
    const int64_t shards = call.has_attribute("shards") ? call.integer("shards") : 1;
    cross_entropy<T><<<grid_of(logits.size(0)), warp_lanes, 0, call.stream()>>>(
        {logits.data<T>(), call.input("target").data<int64_t>(),
         has_backward ? call.input("grad_out").data<float>() : nullptr, call.output().data<float>(),
         has_backward ? call.output("grad_logits").data<T>() : nullptr, logits.size(1),
         ceil_div(logits.size(1), shards), call.integer("ignore_index"),
         static_cast<float>(call.real("label_smoothing"))},
        flaw);
  }
};

ulpgate::Kernel with(const char* name, Flaw flaw, const char* feature = "shards") {
  return flawed<Launcher>(name, "cross_entropy", flaw).dtypes({ULPGATE_BF16}).features({feature});
}

}  // namespace

ULPGATE_KERNEL(with("cross_entropy_control", Flaw::none));
ULPGATE_KERNEL(with("cross_entropy_backward_control", Flaw::none, "backward"));
// An unstable formula.
ULPGATE_KERNEL(with("cross_entropy_no_maximum", Flaw::no_maximum));
// Semantics.
ULPGATE_KERNEL(with("cross_entropy_local_smoothing", Flaw::local_smoothing));
ULPGATE_KERNEL(with("cross_entropy_ignores_negatives", Flaw::ignores_negatives));
ULPGATE_KERNEL(with("cross_entropy_unsmoothed_gradient", Flaw::unsmoothed_gradient, "backward"));

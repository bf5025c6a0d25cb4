// The fused loss, broken on purpose. One warp takes the tokens in turn, and a lane some of the
// classes.
#include <cfloat>

#include "flawed.cuh"

namespace {

using T = __nv_bfloat16;

enum class Flaw : uint8_t { none, counts_ignored, no_maximum };

struct Problem {
  const T* x;
  const T* weight;
  const int64_t* target;
  float* out;
  int64_t tokens, k, vocab, ignore_index;
  float smoothing;
  bool is_reduced, is_mean;

  [[nodiscard]] __device__ float logit(int64_t token, int64_t number) const {
    float sum = 0;
    for (int64_t i = 0; i < k; ++i) {
      sum += static_cast<float>(x[token * k + i]) * static_cast<float>(weight[number * k + i]);
    }
    return sum;
  }
};

__device__ float loss_of(const Problem& p, int64_t token, Flaw flaw) {
  float top = flaw == Flaw::no_maximum ? 0 : -FLT_MAX;
  float total = 0;
  float logits = 0;
  for (int64_t first = 0; first < p.vocab; first += warp_lanes) {
    const bool exists = first + threadIdx.x < p.vocab;
    const float logit = exists ? p.logit(token, first + threadIdx.x) : -INFINITY;
    const float new_top = flaw == Flaw::no_maximum ? 0 : fmaxf(top, warp_max(logit));
    total = total * expf(top - new_top) + expf(logit - new_top);
    logits += exists ? logit : 0;
    top = new_top;
  }
  const float mean = warp_sum(logits) / static_cast<float>(p.vocab);
  return top + logf(warp_sum(total)) - (1 - p.smoothing) * p.logit(token, p.target[token]) -
         p.smoothing * mean;
}

__global__ void fused_loss(const Problem p, Flaw flaw) {
  float sum = 0;
  float counted = 0;
  for (int64_t token = 0; token < p.tokens; ++token) {
    const bool is_ignored = p.target[token] == p.ignore_index;
    const float loss = is_ignored ? 0 : loss_of(p, token, flaw);
    sum += loss;
    counted += is_ignored && flaw != Flaw::counts_ignored ? 0 : 1;
    if (!p.is_reduced && threadIdx.x == 0) {
      p.out[token] = loss;
    }
  }
  if (p.is_reduced && threadIdx.x == 0) {
    *p.out = p.is_mean ? sum / counted : sum;
  }
}

ulpgate::Kernel with(const char* name, Flaw flaw) {
  const auto launch = [flaw](const ulpgate::Call& call) {
    const ulpgate::TensorView x = call.input("x");
    const Problem p = {x.data<T>(),
                       call.input("weight").data<T>(),
                       call.input("target").data<int64_t>(),
                       call.output().data<float>(),
                       x.size(0),
                       x.size(1),
                       call.input("weight").size(0),
                       call.integer("ignore_index"),
                       static_cast<float>(call.real("label_smoothing")),
                       call.text("reduction") != "none",
                       call.text("reduction") == "mean"};
    fused_loss<<<1, warp_lanes, 0, call.stream()>>>(p, flaw);
    ulpgate::check(cudaGetLastError());
  };
  return ulpgate::Kernel(name, "linear_cross_entropy", launch).dtypes({ULPGATE_BF16});
}

}  // namespace

ULPGATE_KERNEL(with("linear_cross_entropy_control", Flaw::none));
// Semantics: the mean is over all tokens.
ULPGATE_KERNEL(with("linear_cross_entropy_counts_ignored", Flaw::counts_ignored));
// An unstable formula.
ULPGATE_KERNEL(with("linear_cross_entropy_no_maximum", Flaw::no_maximum));

// Each token's top_k experts and their weights. A warp takes one token, and finds its experts in
// turn.
#pragma once

#include <cmath>

#include "warp.cuh"

template <class Element>
struct Router {
  using T = Element;

  const T* logits;
  float* weights;
  int32_t* chosen;
  int64_t tokens;
  int experts;
  int top_k;
  bool is_sigmoid;
  bool renormalises;

  static Router of(const ulpgate::Call& call) {
    const ulpgate::TensorView logits = call.input("logits");
    return {logits.data<T>(),
            call.output("weights").data<float>(),
            call.output("experts").data<int32_t>(),
            logits.size(0),
            static_cast<int>(logits.size(1)),
            static_cast<int>(call.integer("top_k")),
            call.text("scoring") == "sigmoid",
            call.flag("renormalize")};
  }

  /// Larger for a better expert, and never the same for two. Of equal logits the first wins.
  [[nodiscard]] __device__ uint64_t rank_of(float logit, int expert) const {
    const unsigned bits = __float_as_uint(logit);
    const unsigned ordered = (bits >> 31U) != 0 ? ~bits : bits | 1U << 31U;
    return uint64_t{ordered} << 32U | ~static_cast<unsigned>(expert);
  }
  [[nodiscard]] __device__ bool comes_after(uint64_t rank, uint64_t last) const {
    return rank < last;
  }
};

template <class T>
struct Scores {
  const T* logits;
  bool is_sigmoid;
  float top = -INFINITY;
  float total = 0;

  __device__ Scores(const Router<T>& p, int64_t token)
      : logits(p.logits + token * p.experts), is_sigmoid(p.is_sigmoid) {
    for (int expert = lane(); expert < p.experts; expert += warp_lanes) {
      top = fmaxf(top, logit(expert));
    }
    top = warp_max(top);
    for (int expert = lane(); expert < p.experts; expert += warp_lanes) {
      total += expf(logit(expert) - top);
    }
    total = warp_sum(total);
  }

  __device__ static int lane() { return static_cast<int>(threadIdx.x) % warp_lanes; }
  [[nodiscard]] __device__ float logit(int expert) const {
    return static_cast<float>(logits[expert]);
  }
  [[nodiscard]] __device__ float operator()(int expert) const {
    return is_sigmoid ? 1 / (1 + expf(-logit(expert))) : expf(logit(expert) - top) / total;
  }
};

/// `R` is a Router, or derives from one.
template <class R>
__global__ void route(const R p) {
  const int64_t token = own_thread() / warp_lanes;
  if (token >= p.tokens) {
    return;
  }
  const Scores<typename R::T> scores(p, token);
  const int64_t first = token * p.top_k;
  uint64_t last = UINT64_MAX;
  float chosen_total = 0;
  for (int place = 0; place < p.top_k; ++place) {
    uint64_t best = 0;
    for (int expert = scores.lane(); expert < p.experts; expert += warp_lanes) {
      const uint64_t rank = p.rank_of(scores.logit(expert), expert);
      best = p.comes_after(rank, last) || place == 0 ? max(best, rank) : best;
    }
    for (int distance = warp_lanes / 2; distance > 0; distance /= 2) {
      best = max(best, __shfl_xor_sync(all_lanes, best, distance));
    }
    last = best;
    const auto expert = static_cast<int>(min(~static_cast<unsigned>(best), p.experts - 1U));
    chosen_total += scores(expert);
    if (scores.lane() == place % warp_lanes) {
      p.chosen[first + place] = expert;
    }
  }
  for (int place = scores.lane(); place < p.top_k; place += warp_lanes) {
    p.weights[first + place] =
        scores(p.chosen[first + place]) / (p.renormalises ? chosen_total : 1);
  }
}

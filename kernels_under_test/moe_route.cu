// Each token's top_k experts and their weights, and the gradient of the logits.
#include "parts/moe_route.cuh"

namespace {

template <class T>
__global__ void logit_gradients(const Router<T> p, const T* grad_out, T* grad_logits) {
  const int64_t token = own_thread() / warp_lanes;
  if (token >= p.tokens) {
    return;
  }
  const Scores<T> scores(p, token);
  const int64_t first = token * p.top_k;
  float along = 0;
  for (int place = 0; place < p.top_k; ++place) {
    along += static_cast<float>(grad_out[first + place]) * p.weights[first + place];
  }
  for (int expert = scores.lane(); expert < p.experts; expert += warp_lanes) {
    float own = 0;
    for (int place = 0; place < p.top_k; ++place) {
      if (p.chosen[first + place] == expert) {
        own = (static_cast<float>(grad_out[first + place]) - (p.renormalises ? along : 0)) *
              p.weights[first + place];
      }
    }
    // Renormalised weights do not depend on the softmax's sum.
    const float through_sum = p.renormalises ? 0 : scores(expert) * along;
    grad_logits[token * p.experts + expert] =
        static_cast<T>(p.is_sigmoid ? own * (1 - scores(expert)) : own - through_sum);
  }
}

template <class T>
void launch_as(const ulpgate::Call& call) {
  const auto p = Router<T>::of(call);
  launch_for_each(route<Router<T>>, p.tokens * warp_lanes, call.stream(), p);
  if (call.has_input("grad_out")) {
    launch_for_each(logit_gradients<T>, p.tokens * warp_lanes, call.stream(), p,
                    call.input("grad_out").data<T>(), call.output("grad_logits").data<T>());
  }
}

void launch(const ulpgate::Call& call) {
  ulpgate::dispatch(call, [&](auto element) { launch_as<decltype(element)>(call); });
  ulpgate::check(cudaGetLastError());
}

}  // namespace

ULPGATE_KERNEL(ulpgate::Kernel("moe_route_fused", "moe_route", launch).features({"backward"}));

// One step of AdamW. A thread takes one element; the host works out what all of them share.
#pragma once

#include <cmath>

#include "warp.cuh"

struct Step {
  float beta1, gain1, beta2, gain2;  // a gain is 1 - beta, from doubles
  float kept;                        // of the parameter, after its decay
  float rate;                        // lr, with the first moment's correction
  float root_correction;             // the second moment's
  float eps;

  static Step of(const ulpgate::Call& call, int64_t step) {
    const auto single = [](double value) { return static_cast<float>(value); };
    const double lr = call.real("lr");
    const double beta1 = call.real("beta1");
    const double beta2 = call.real("beta2");
    return {single(beta1),
            single(1 - beta1),
            single(beta2),
            single(1 - beta2),
            single(1 - lr * call.real("weight_decay")),
            single(lr / (1 - std::pow(beta1, step))),
            single(std::sqrt(1 - std::pow(beta2, step))),
            single(call.real("eps"))};
  }
};

template <class T>
struct State {
  T* param;
  T* exp_avg;
  T* exp_avg_sq;
};

template <class T>
__global__ void adamw(const State<T> old, const T* grad, const State<T> next, const Step s,
                      int64_t elements) {
  const int64_t place = own_thread();
  if (place >= elements) {
    return;
  }
  const auto g = static_cast<float>(grad[place]);
  const float first = s.beta1 * static_cast<float>(old.exp_avg[place]) + s.gain1 * g;
  const float second = s.beta2 * static_cast<float>(old.exp_avg_sq[place]) + s.gain2 * g * g;
  const float update = s.rate * first / (sqrtf(second) / s.root_correction + s.eps);
  next.param[place] = static_cast<T>(static_cast<float>(old.param[place]) * s.kept - update);
  next.exp_avg[place] = static_cast<T>(first);
  next.exp_avg_sq[place] = static_cast<T>(second);
}

template <class T>
void launch_step(const ulpgate::Call& call, const Step& step) {
  const ulpgate::TensorView param = call.input("param");
  const int64_t elements = param.size(0) * param.size(1);
  const State<T> old = {param.data<T>(), call.input("exp_avg").data<T>(),
                        call.input("exp_avg_sq").data<T>()};
  const State<T> next = {call.output("param_out").data<T>(), call.output("exp_avg_out").data<T>(),
                         call.output("exp_avg_sq_out").data<T>()};
  launch_for_each(adamw<T>, elements, call.stream(), old, call.input("grad").data<T>(), next, step,
                  elements);
}

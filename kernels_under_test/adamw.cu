// One step of AdamW.
#include "parts/adamw.cuh"

namespace {

template <class T>
void launch_as(const ulpgate::Call& call) {
  launch_step<T>(call, Step::of(call, call.integer("step")));
}

void launch(const ulpgate::Call& call) {
  ulpgate::dispatch(call, [&](auto element) { launch_as<decltype(element)>(call); });
  ulpgate::check(cudaGetLastError());
}

}  // namespace

ULPGATE_KERNEL(ulpgate::Kernel("adamw_fused", "adamw", launch));

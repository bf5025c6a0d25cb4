// x as narrow codes, with a scale for each block.
#include "parts/quantize.cuh"

namespace {

template <class T>
void launch_as(const ulpgate::Call& call) {
  launch_quantiser(Quantiser<T>::of(call), call.stream());
}

void launch(const ulpgate::Call& call) {
  ulpgate::dispatch(call, [&](auto element) { launch_as<decltype(element)>(call); });
  ulpgate::check(cudaGetLastError());
}

}  // namespace

ULPGATE_KERNEL(ulpgate::Kernel("quantize_blocks", "quantize", launch).features({"tensor_scale"}));

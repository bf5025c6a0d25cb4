// out = silu(gate) · up, where silu(g) = g · sigmoid(g).
//
// A thread takes one chunk of the flattened tensors. The backward pass computes the sigmoid again,
// which is cheaper than reading it.
#include "parts/rows.cuh"

namespace {

struct Sigmoid {
  float value;
  float complement;  // 1 - value, which a subtraction would lose for large gates
};

/// The exponent is never positive, so nothing overflows.
__device__ Sigmoid sigmoid(float gate) {
  const float power = expf(-fabsf(gate));
  const float larger = 1 / (1 + power);
  const float smaller = power * larger;
  return gate >= 0 ? Sigmoid{larger, smaller} : Sigmoid{smaller, larger};
}

template <class T>
struct Problem {
  const T* gate;
  const T* up;
  int64_t elements;
};

template <class T, int Width>
__global__ void swiglu(const Problem<T> p, T* out) {
  const int64_t place = (int64_t{blockIdx.x} * blockDim.x + threadIdx.x) * Width;
  if (place >= p.elements) {
    return;
  }
  const Chunk<Width> gate = load<Width>(p.gate + place);
  const Chunk<Width> up = load<Width>(p.up + place);
  Chunk<Width> result;
#pragma unroll
  for (int j = 0; j < Width; ++j) {
    result[j] = gate[j] * sigmoid(gate[j]).value * up[j];
  }
  store(out + place, result);
}

template <class T, int Width>
__global__ void gradients(const Problem<T> p, const T* grad_out, T* grad_gate, T* grad_up) {
  const int64_t place = (int64_t{blockIdx.x} * blockDim.x + threadIdx.x) * Width;
  if (place >= p.elements) {
    return;
  }
  const Chunk<Width> gate = load<Width>(p.gate + place);
  const Chunk<Width> up = load<Width>(p.up + place);
  const Chunk<Width> incoming = load<Width>(grad_out + place);
  Chunk<Width> to_gate;
  Chunk<Width> to_up;
#pragma unroll
  for (int j = 0; j < Width; ++j) {
    const Sigmoid s = sigmoid(gate[j]);
    const float slope = s.value * (1 + gate[j] * s.complement);
    to_gate[j] = slope * up[j] * incoming[j];
    to_up[j] = gate[j] * s.value * incoming[j];
  }
  store(grad_gate + place, to_gate);
  store(grad_up + place, to_up);
}

/// Launches `wide` if every tensor can be taken in vectors, and `narrow` otherwise.
template <class T, class Kernel, class... Tensors>
void launch_either(Kernel wide, Kernel narrow, cudaStream_t stream, const Problem<T>& p,
                   Tensors*... tensors) {
  const bool vectors = takes_vectors(p.elements, p.gate, p.up, tensors...);
  const int64_t chunks = vectors ? p.elements / vector_width<T> : p.elements;
  const unsigned threads = threads_for(chunks);
  const Kernel kernel = vectors ? wide : narrow;
  kernel<<<grid_of(ceil_div(chunks, threads)), threads, 0, stream>>>(p, tensors...);
  ulpgate::check(cudaGetLastError());
}

template <class T>
void launch_as(const ulpgate::Call& call) {
  const ulpgate::TensorView gate = call.input("gate");
  const Problem<T> p = {gate.data<T>(), call.input("up").data<T>(), gate.size(0) * gate.size(1)};
  launch_either(swiglu<T, vector_width<T>>, swiglu<T, 1>, call.stream(), p,
                call.output().data<T>());
  if (call.has_input("grad_out")) {
    launch_either(gradients<T, vector_width<T>>, gradients<T, 1>, call.stream(), p,
                  call.input("grad_out").data<T>(), call.output("grad_gate").data<T>(),
                  call.output("grad_up").data<T>());
  }
}

void launch(const ulpgate::Call& call) {
  ulpgate::dispatch(call, [&](auto element) { launch_as<decltype(element)>(call); });
}

}  // namespace

ULPGATE_KERNEL(ulpgate::Kernel("swiglu_fused", "swiglu", launch).features({"backward"}));

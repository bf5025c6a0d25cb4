// out = (x - mean(x)) / sqrt(variance(x) + eps) · weight + bias.
//
// The variance comes from the deviations, in a second pass, since mean(x²) - mean(x)² cancels when
// a row has a large common offset. Under such an offset the rounding of the mean matters too. The
// mean of the deviations measures it, and is taken off as well.
#include "parts/rows.cuh"

namespace {

template <class T>
struct Problem {
  const T* x;
  const T* weight;
  const T* bias;
  T* out;
  int64_t rows;
  int64_t n;
  float eps;
};

template <class T, int Width>
__global__ void __launch_bounds__(max_threads) layer_norm(const Problem<T> p) {
  const int64_t row = own_row();
  if (row >= p.rows) {
    return;
  }
  const T* x = p.x + row * p.n;
  const auto count = static_cast<float>(p.n);

  float sum = 0;
  for_each_chunk<Width>(p.n, [&](int64_t col) {
    const Chunk<Width> chunk = load<Width>(x + col);
#pragma unroll
    for (int j = 0; j < Width; ++j) {
      sum += chunk[j];
    }
  });
  const float mean = row_sum(sum) / count;

  float deviations = 0;
  float squares = 0;
  for_each_chunk<Width>(p.n, [&](int64_t col) {
    const Chunk<Width> chunk = load<Width>(x + col);
#pragma unroll
    for (int j = 0; j < Width; ++j) {
      const float deviation = chunk[j] - mean;
      deviations += deviation;
      squares += deviation * deviation;
    }
  });
  const float residue = row_sum(deviations) / count;
  const float variance = fmaxf(row_sum(squares) / count - residue * residue, 0);
  const float inverse_deviation = rsqrtf(variance + p.eps);

  for_each_chunk<Width>(p.n, [&](int64_t col) {
    const Chunk<Width> weights = load<Width>(p.weight + col);
    const Chunk<Width> biases = load<Width>(p.bias + col);
    Chunk<Width> chunk = load<Width>(x + col);
#pragma unroll
    for (int j = 0; j < Width; ++j) {
      chunk[j] = (chunk[j] - mean - residue) * inverse_deviation * weights[j] + biases[j];
    }
    store(p.out + row * p.n + col, chunk);
  });
}

template <class T>
void launch_as(const ulpgate::Call& call) {
  const ulpgate::TensorView x = call.input("x");
  const Problem<T> p = {x.data<T>(),
                        call.input("weight").data<T>(),
                        call.input("bias").data<T>(),
                        call.output().data<T>(),
                        x.size(0),
                        x.size(1),
                        static_cast<float>(call.real("eps"))};
  const bool vectors = takes_vectors(p.n, p.x, p.weight, p.bias, p.out);
  const RowLaunch shape(p.rows, vectors ? p.n / vector_width<T> : p.n);
  const auto kernel = vectors ? layer_norm<T, vector_width<T>> : layer_norm<T, 1>;
  kernel<<<shape.grid, shape.block, 0, call.stream()>>>(p);
  ulpgate::check(cudaGetLastError());
}

void launch(const ulpgate::Call& call) {
  ulpgate::dispatch(call, [&](auto element) { launch_as<decltype(element)>(call); });
}

}  // namespace

ULPGATE_KERNEL(ulpgate::Kernel("layer_norm_fused", "layer_norm", launch));

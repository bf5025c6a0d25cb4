// out = softmax(scale · x) along each row, with zeros where masked and in a row with no key.
//
// A row is read for its maximum, for its sum and for the result; after the first time it comes from
// the cache. The scale is positive, so it can wait until the maximum is taken off, and then rounds
// a small difference instead of a large score.
#include <cfloat>

#include "parts/rows.cuh"

namespace {

template <class T>
struct Problem {
  const T* x;
  const uint8_t* keep;  // may be null
  T* out;
  int64_t rows;
  int64_t seq;
  float scale;
  bool causal;
};

/// The chunk at `place`, with -inf where masked. The causal mask leaves the first `seen` of it.
template <int Width, class T>
__device__ Chunk<Width> load_masked(const Problem<T>& p, int64_t place, int64_t seen) {
  Chunk<Width> chunk = load<Width>(p.x + place);
  if (p.keep != nullptr) {
    const auto keep = *reinterpret_cast<const Vector<uint8_t, Width>*>(p.keep + place);
#pragma unroll
    for (int j = 0; j < Width; ++j) {
      chunk[j] = keep.values[j] != 0 ? chunk[j] : -INFINITY;
    }
  }
  if (seen < Width) {
#pragma unroll
    for (int j = 0; j < Width; ++j) {
      chunk[j] = j < seen ? chunk[j] : -INFINITY;
    }
  }
  return chunk;
}

template <class T, int Width>
__global__ void __launch_bounds__(max_threads) softmax(const Problem<T> p) {
  const int64_t row = own_row();
  if (row >= p.rows) {
    return;
  }
  const int64_t start = row * p.seq;
  const int64_t key_end = p.causal ? row % p.seq + 1 : p.seq;

  // It starts finite, so that a row with no key never computes inf - inf.
  float top = -FLT_MAX;
  for_each_chunk<Width>(key_end, [&](int64_t key) {
    const Chunk<Width> chunk = load_masked<Width>(p, start + key, key_end - key);
#pragma unroll
    for (int j = 0; j < Width; ++j) {
      top = fmaxf(top, chunk[j]);
    }
  });
  top = row_max(top);

  float sum = 0;
  for_each_chunk<Width>(key_end, [&](int64_t key) {
    const Chunk<Width> chunk = load_masked<Width>(p, start + key, key_end - key);
#pragma unroll
    for (int j = 0; j < Width; ++j) {
      sum += expf((chunk[j] - top) * p.scale);
    }
  });
  sum = row_sum(sum);
  const float inverse = sum == 0 ? 0 : 1 / sum;

  for_each_chunk<Width>(p.seq, [&](int64_t key) {
    Chunk<Width> chunk = {};
    if (key < key_end) {
      chunk = load_masked<Width>(p, start + key, key_end - key);
#pragma unroll
      for (int j = 0; j < Width; ++j) {
        chunk[j] = expf((chunk[j] - top) * p.scale) * inverse;
      }
    }
    store(p.out + start + key, chunk);
  });
}

template <class T>
void launch_as(const ulpgate::Call& call) {
  const ulpgate::TensorView x = call.input("x");
  const Problem<T> p = {x.data<T>(),
                        call.has_input("keep") ? call.input("keep").data<uint8_t>() : nullptr,
                        call.output().data<T>(),
                        x.size(0) * x.size(1) * x.size(2),
                        x.size(3),
                        static_cast<float>(call.real("scale")),
                        call.flag("causal")};
  const bool vectors = takes_vectors(p.seq, p.x, p.keep, p.out);
  const RowLaunch shape(p.rows, vectors ? p.seq / vector_width<T> : p.seq);
  const auto kernel = vectors ? softmax<T, vector_width<T>> : softmax<T, 1>;
  kernel<<<shape.grid, shape.block, 0, call.stream()>>>(p);
  ulpgate::check(cudaGetLastError());
}

void launch(const ulpgate::Call& call) {
  ulpgate::dispatch(call, [&](auto element) { launch_as<decltype(element)>(call); });
}

}  // namespace

ULPGATE_KERNEL(ulpgate::Kernel("softmax_fused", "softmax", launch).features({"mask"}));

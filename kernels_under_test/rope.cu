// Rotary embedding: each pair of channels (a, b) becomes (a·cos - b·sin, b·cos + a·sin), and the
// channels after the pairs are copied.
//
// A row is one token of one head. A thread reads two chunks of it, which hold whole pairs in either
// layout: the chunks are `pairs` apart, or side by side if the pairs are interleaved.
#include <bit>

#include "parts/rows.cuh"

namespace {

constexpr int block_threads = 128;

template <class T>
struct Problem {
  const T* x;
  const float* cos;
  const float* sin;
  T* out;
  int64_t rows;
  int64_t seq;
  int64_t dim;
  int64_t pairs;
};

template <class T, int Width, bool Interleaved>
__global__ void __launch_bounds__(block_threads) rope(const Problem<T> p) {
  const int64_t row = own_row();
  if (row >= p.rows) {
    return;
  }
  const T* x = p.x + row * p.dim;
  T* out = p.out + row * p.dim;
  const int64_t angles = row % p.seq * p.pairs;

  for_each_chunk<Width>(p.pairs, [&](int64_t pair) {
    const int64_t first = Interleaved ? 2 * pair : pair;
    const int64_t second = first + (Interleaved ? Width : p.pairs);
    const Chunk<Width> cos = load<Width>(p.cos + angles + pair);
    const Chunk<Width> sin = load<Width>(p.sin + angles + pair);
    Chunk<Width> chunks[2] = {load<Width>(x + first), load<Width>(x + second)};
#pragma unroll
    for (int j = 0; j < Width; ++j) {
      const int a_place = Interleaved ? 2 * j : j;
      const int b_place = a_place + (Interleaved ? 1 : Width);
      float& a = chunks[a_place / Width][a_place % Width];
      float& b = chunks[b_place / Width][b_place % Width];
      const float rotated_a = a * cos[j] - b * sin[j];
      b = b * cos[j] + a * sin[j];
      a = rotated_a;
    }
    store(out + first, chunks[0]);
    store(out + second, chunks[1]);
  });

  for_each_chunk<Width>(p.dim - 2 * p.pairs, [&](int64_t col) {
    using Raw = Vector<T, Width>;
    const int64_t place = 2 * p.pairs + col;
    *reinterpret_cast<Raw*>(out + place) = *reinterpret_cast<const Raw*>(x + place);
  });
}

template <class T, int Width>
void launch_with(const ulpgate::Call& call, const Problem<T>& p) {
  // Heads are short, so several rows may share a warp.
  const uint64_t chunks = std::max(p.pairs, p.dim - 2 * p.pairs) / Width;
  const unsigned row_threads = std::min<uint64_t>(std::bit_ceil(chunks), block_threads);
  const dim3 block(row_threads, block_threads / row_threads);
  const auto kernel = call.flag("interleaved") ? rope<T, Width, true> : rope<T, Width, false>;
  kernel<<<grid_of(ceil_div(p.rows, block.y)), block, 0, call.stream()>>>(p);
  ulpgate::check(cudaGetLastError());
}

template <class T>
void launch_as(const ulpgate::Call& call) {
  // The fp32 tables set the width, at 16 bytes of each.
  constexpr int width = vector_width<float>;
  const ulpgate::TensorView x = call.input("x");
  const Problem<T> p = {x.data<T>(),
                        call.input("cos").data<float>(),
                        call.input("sin").data<float>(),
                        call.output().data<T>(),
                        x.size(0) * x.size(1) * x.size(2),
                        x.size(2),
                        x.size(3),
                        call.input("cos").size(1)};
  if (p.dim % width == 0 && takes_vectors(p.pairs, p.cos, p.sin, p.x, p.out)) {
    launch_with<T, width>(call, p);
  } else {
    launch_with<T, 1>(call, p);
  }
}

void launch(const ulpgate::Call& call) {
  ulpgate::dispatch(call, [&](auto element) { launch_as<decltype(element)>(call); });
}

}  // namespace

ULPGATE_KERNEL(ulpgate::Kernel("rope_fused", "rope", launch));

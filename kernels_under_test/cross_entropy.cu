// out = -(1 - smoothing) · log p[target] - smoothing · mean(log p), for p = softmax(logits), and
// 0 for a row whose target is ignore_index.
//
// As under tensor parallelism, each shard of the vocabulary is reduced to a few statistics, and a
// second launch combines them. Logits enter only as gaps below a maximum, so that a large common
// offset costs no precision.
#include <cfloat>

#include "parts/rows.cuh"

namespace {

/// Of some of one row's logits.
struct Statistics {
  float top;     // finite even if there are none, or all are -inf
  float powers;  // the sum of exp(logit - top)
  float gaps;    // the sum of top - logit
  float picked;  // the target's logit if it is among them, and otherwise 0
};

template <class T>
struct Problem {
  const T* logits;
  const int64_t* target;
  Statistics* of_shards;  // [rows, shards]
  Statistics* of_rows;    // kept for the backward pass
  int64_t rows;
  int64_t vocab;
  int64_t shards;
  int64_t shard_width;
  int64_t ignore_index;
  float smoothing;

  /// The last shards may be short or empty.
  [[nodiscard]] __device__ int64_t classes_in(int64_t shard) const {
    return max(int64_t{0}, min(shard_width, vocab - shard * shard_width));
  }
};

template <class T, int Width>
__global__ void __launch_bounds__(max_threads) reduce_shards(const Problem<T> p) {
  const int64_t row = own_row() / p.shards;
  const int64_t shard = own_row() % p.shards;
  if (row >= p.rows || p.target[row] == p.ignore_index) {
    return;
  }
  const T* logits = p.logits + row * p.vocab + shard * p.shard_width;
  const int64_t classes = p.classes_in(shard);

  float top = -FLT_MAX;
  for_each_chunk<Width>(classes, [&](int64_t col) {
    const Chunk<Width> chunk = load<Width>(logits + col);
#pragma unroll
    for (int j = 0; j < Width; ++j) {
      top = fmaxf(top, chunk[j]);
    }
  });
  top = row_max(top);

  float powers = 0;
  float gaps = 0;
  for_each_chunk<Width>(classes, [&](int64_t col) {
    const Chunk<Width> chunk = load<Width>(logits + col);
#pragma unroll
    for (int j = 0; j < Width; ++j) {
      powers += expf(chunk[j] - top);
      gaps += top - chunk[j];
    }
  });
  powers = row_sum(powers);
  gaps = row_sum(gaps);

  if (threadIdx.x == 0) {
    const int64_t target = p.target[row] - shard * p.shard_width;
    const float picked = target >= 0 && target < classes ? static_cast<float>(logits[target]) : 0;
    p.of_shards[own_row()] = {top, powers, gaps, picked};
  }
}

/// A thread takes a row.
template <class T>
__global__ void combine_shards(const Problem<T> p, float* out) {
  const int64_t row = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (row >= p.rows) {
    return;
  }
  if (p.target[row] == p.ignore_index) {
    out[row] = 0;
    return;
  }
  const Statistics* parts = p.of_shards + row * p.shards;
  Statistics whole = {-FLT_MAX, 0, 0, 0};
#pragma unroll 1
  for (int64_t shard = 0; shard < p.shards; ++shard) {
    whole.top = fmaxf(whole.top, parts[shard].top);
  }
#pragma unroll 1
  for (int64_t shard = 0; shard < p.shards && p.classes_in(shard) > 0; ++shard) {
    const Statistics part = parts[shard];
    const float rise = whole.top - part.top;
    whole.powers += part.powers * expf(-rise);
    whole.gaps += part.gaps + rise * static_cast<float>(p.classes_in(shard));
    whole.picked += part.picked;
  }
  p.of_rows[row] = whole;

  float gap = whole.top - whole.picked;
  // Without smoothing a logit may be -inf, and 0 times its gap would be NaN.
  if (p.smoothing != 0) {
    gap = (1 - p.smoothing) * gap + p.smoothing * (whole.gaps / static_cast<float>(p.vocab));
  }
  out[row] = logf(whole.powers) + gap;
}

/// grad_logits = grad_out · (p - the smoothed one-hot target).
template <class T, int Width>
__global__ void __launch_bounds__(max_threads)
    gradient(const Problem<T> p, const float* grad_out, T* grad_logits) {
  const int64_t row = own_row();
  if (row >= p.rows) {
    return;
  }
  const int64_t start = row * p.vocab;
  const int64_t target = p.target[row];
  if (target == p.ignore_index) {
    for_each_chunk<Width>(p.vocab,
                          [&](int64_t col) { store(grad_logits + start + col, Chunk<Width>{}); });
    return;
  }
  const float top = p.of_rows[row].top;
  const float inverse = 1 / p.of_rows[row].powers;
  const float incoming = grad_out[row];
  const float share = p.smoothing / static_cast<float>(p.vocab);

  for_each_chunk<Width>(p.vocab, [&](int64_t col) {
    Chunk<Width> chunk = load<Width>(p.logits + start + col);
#pragma unroll
    for (int j = 0; j < Width; ++j) {
      const float wanted = target - col == j ? 1 - p.smoothing + share : share;
      chunk[j] = (expf(chunk[j] - top) * inverse - wanted) * incoming;
    }
    store(grad_logits + start + col, chunk);
  });
}

int64_t shard_count(const ulpgate::Call& call) {
  const int64_t shards = call.has_attribute("shards") ? call.integer("shards") : 1;
  if (shards < 1) {
    throw std::invalid_argument("shards must be at least 1");
  }
  return shards;
}

template <class T>
void launch_forward(const ulpgate::Call& call, const Problem<T>& p) {
  const bool vectors = takes_vectors(p.vocab, p.logits) && p.shard_width % vector_width<T> == 0;
  const RowLaunch shape(p.rows * p.shards,
                        vectors ? p.shard_width / vector_width<T> : p.shard_width);
  const auto kernel = vectors ? reduce_shards<T, vector_width<T>> : reduce_shards<T, 1>;
  kernel<<<shape.grid, shape.block, 0, call.stream()>>>(p);
  const unsigned threads = threads_for(p.rows);
  combine_shards<<<grid_of(ceil_div(p.rows, threads)), threads, 0, call.stream()>>>(
      p, call.output().data<float>());
}

template <class T>
void launch_backward(const ulpgate::Call& call, const Problem<T>& p) {
  T* grad_logits = call.output("grad_logits").data<T>();
  const bool vectors = takes_vectors(p.vocab, p.logits, grad_logits);
  const RowLaunch shape(p.rows, vectors ? p.vocab / vector_width<T> : p.vocab);
  const auto kernel = vectors ? gradient<T, vector_width<T>> : gradient<T, 1>;
  kernel<<<shape.grid, shape.block, 0, call.stream()>>>(p, call.input("grad_out").data<float>(),
                                                        grad_logits);
}

template <class T>
void launch_as(const ulpgate::Call& call) {
  const ulpgate::TensorView logits = call.input("logits");
  const int64_t rows = logits.size(0);
  const int64_t vocab = logits.size(1);
  const int64_t shards = shard_count(call);
  auto* statistics = call.workspace<Statistics>();
  const Problem<T> p = {logits.data<T>(),
                        call.input("target").data<int64_t>(),
                        statistics,
                        statistics + rows * shards,
                        rows,
                        vocab,
                        shards,
                        ceil_div(vocab, shards),
                        call.integer("ignore_index"),
                        static_cast<float>(call.real("label_smoothing"))};
  launch_forward(call, p);
  if (call.has_input("grad_out")) {
    launch_backward(call, p);
  }
  ulpgate::check(cudaGetLastError());
}

void launch(const ulpgate::Call& call) {
  ulpgate::dispatch(call, [&](auto element) { launch_as<decltype(element)>(call); });
}

uint64_t statistics_bytes(const ulpgate::Call& call) {
  return call.input("logits").size(0) * (shard_count(call) + 1) * sizeof(Statistics);
}

}  // namespace

ULPGATE_KERNEL(ulpgate::Kernel("cross_entropy_fused", "cross_entropy", launch)
                   .features({"shards", "backward"})
                   .workspace(statistics_bytes));

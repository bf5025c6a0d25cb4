// cross_entropy(x weightᵀ, target), without ever holding all the logits.
//
// The forward pass takes the tokens in chunks, and keeps each one's log-sum-exp. The backward pass
// computes the logits again: for chunks of tokens for grad_x, and of classes for grad_weight, so
// that neither gradient is summed in its own dtype.
#include "parts/gathered_product.cuh"
#include "parts/product.cuh"
#include "parts/rows.cuh"

namespace {

constexpr int64_t chunk_logits = 1 << 17;

struct Loss {
  const int64_t* target;
  float* log_totals;
  float* losses;
  float* divisor;
  int64_t tokens;
  int64_t vocab;
  int64_t ignore_index;
  float smoothing;
};

struct KeepSums {
  float* logits;

  __device__ void operator()(int64_t row, int64_t col, int64_t n, const float (&sums)[1]) const {
    logits[row * n + col] = sums[0];
  }
};

/// For `count` tokens from `first` on.
__global__ void row_losses(const Loss p, const float* logits, int64_t first, int64_t count) {
  if (own_row() >= count) {
    return;
  }
  const float* row = logits + own_row() * p.vocab;
  float top = -INFINITY;
  for_each_chunk<1>(p.vocab, [&](int64_t col) { top = fmaxf(top, row[col]); });
  top = row_max(top);
  float total = 0;
  float below_top = 0;
  for_each_chunk<1>(p.vocab, [&](int64_t col) {
    total += expf(row[col] - top);
    below_top += top - row[col];
  });
  const float log_sum = logf(row_sum(total));
  const float spread = log_sum + row_sum(below_top) / static_cast<float>(p.vocab);
  if (const int64_t token = first + own_row(); threadIdx.x == 0) {
    const int64_t target = p.target[token];
    p.log_totals[token] = top + log_sum;
    p.losses[token] = target == p.ignore_index ? 0
                                               : (1 - p.smoothing) * (top - row[target] + log_sum) +
                                                     p.smoothing * spread;
  }
}

/// One warp. `total` is null unless the losses are reduced.
__global__ void reduce(const Loss p, bool is_mean, float* total) {
  float sum = 0;
  float counted = 0;
  for (int64_t token = threadIdx.x; token < p.tokens; token += warp_lanes) {
    sum += p.losses[token];
    counted += p.target[token] == p.ignore_index ? 0 : 1;
  }
  sum = warp_sum(sum);
  counted = warp_sum(counted);
  if (threadIdx.x == 0) {
    *p.divisor = is_mean ? counted : 1;
    if (total != nullptr) {
      *total = sum / *p.divisor;
    }
  }
}

/// The gradient of a chunk of logits, whose corner is (first_token, first_class).
struct GradLogits {
  Loss p;
  const float* logits;
  const float* grad_out;
  int64_t grad_stride;
  int64_t first_token;
  int64_t first_class;
  int64_t classes;

  [[nodiscard]] __device__ float operator()(int64_t row, int64_t col) const {
    const int64_t token = first_token + row;
    const float wanted = p.smoothing / static_cast<float>(p.vocab) +
                         (p.target[token] == first_class + col ? 1 - p.smoothing : 0);
    const float slope = expf(logits[row * classes + col] - p.log_totals[token]) - wanted;
    return p.target[token] == p.ignore_index ? 0
                                             : slope * grad_out[token * grad_stride] / *p.divisor;
  }
};

/// How many of `all` rows a chunk has, if each has `length` logits.
int64_t chunk_of(int64_t all, int64_t length) {
  return std::min(all, std::max<int64_t>(chunk_logits / length, tile));
}

uint64_t workspace_bytes(const ulpgate::Call& call) {
  const int64_t tokens = call.input("x").size(0);
  const int64_t vocab = call.input("weight").size(0);
  return sizeof(float) *
         (2 * tokens + 1 +
          std::max(chunk_of(tokens, vocab) * vocab, chunk_of(vocab, tokens) * tokens));
}

template <class T>
void launch_backward(const ulpgate::Call& call, const Loss& p, const Product<T, 1>& whole) {
  float* logits = p.divisor + 1;
  const ulpgate::TensorView grad_out = call.input("grad_out");
  const int64_t k = whole.k;
  for (int64_t first = 0; first < p.tokens; first += chunk_of(p.tokens, p.vocab)) {
    const int64_t count = std::min(chunk_of(p.tokens, p.vocab), p.tokens - first);
    multiply(Product<T, 1>{whole.a + first * k, {whole.weights[0]}, count, p.vocab, k},
             KeepSums{logits}, call.stream());
    const GradLogits grad = {p, logits, grad_out.data<float>(), grad_out.rank(), first, 0, p.vocab};
    multiply_gathered(grad, Strided<T>{whole.weights[0], 1, k},
                      Rounding<T>{call.output("grad_x").data<T>() + first * k, k},
                      {count, k, p.vocab}, call.stream());
  }
  for (int64_t first = 0; first < p.vocab; first += chunk_of(p.vocab, p.tokens)) {
    const int64_t count = std::min(chunk_of(p.vocab, p.tokens), p.vocab - first);
    multiply(Product<T, 1>{whole.a, {whole.weights[0] + first * k}, p.tokens, count, k},
             KeepSums{logits}, call.stream());
    const Transposed<GradLogits> grad = {
        {p, logits, grad_out.data<float>(), grad_out.rank(), 0, first, count}};
    multiply_gathered(grad, Strided<T>{whole.a, 1, k},
                      Rounding<T>{call.output("grad_weight").data<T>() + first * k, k},
                      {count, k, p.tokens}, call.stream());
  }
}

template <class T>
void launch_as(const ulpgate::Call& call) {
  const ulpgate::TensorView x = call.input("x");
  const ulpgate::TensorView weight = call.input("weight");
  const Product<T, 1> whole = {
      x.data<T>(), {weight.data<T>()}, x.size(0), weight.size(0), x.size(1)};
  const bool is_reduced = call.text("reduction") != "none";
  auto* out = call.output().data<float>();
  auto* kept = call.workspace<float>();
  const Loss p = {call.input("target").data<int64_t>(),
                  kept,
                  is_reduced ? kept + whole.m : out,
                  kept + 2 * whole.m,
                  whole.m,
                  whole.n,
                  call.integer("ignore_index"),
                  static_cast<float>(call.real("label_smoothing"))};
  float* logits = p.divisor + 1;
  for (int64_t first = 0; first < p.tokens; first += chunk_of(p.tokens, p.vocab)) {
    const int64_t count = std::min(chunk_of(p.tokens, p.vocab), p.tokens - first);
    multiply(Product<T, 1>{whole.a + first * whole.k, {whole.weights[0]}, count, p.vocab, whole.k},
             KeepSums{logits}, call.stream());
    const RowLaunch shape(count, p.vocab);
    row_losses<<<shape.grid, shape.block, 0, call.stream()>>>(p, logits, first, count);
  }
  reduce<<<1, warp_lanes, 0, call.stream()>>>(p, call.text("reduction") == "mean",
                                              is_reduced ? out : nullptr);
  if (call.has_input("grad_out")) {
    launch_backward(call, p, whole);
  }
}

void launch(const ulpgate::Call& call) {
  ulpgate::dispatch(call, [&](auto element) { launch_as<decltype(element)>(call); });
  ulpgate::check(cudaGetLastError());
}

}  // namespace

ULPGATE_KERNEL(ulpgate::Kernel("linear_cross_entropy_chunked", "linear_cross_entropy", launch)
                   .features({"backward"})
                   .workspace(workspace_bytes));

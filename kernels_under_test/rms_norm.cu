// out = x / sqrt(mean(x²) + eps) · weight, in the two rounding orders that frameworks use.
//
// Each row is read twice; the second time it comes from the cache. With y the normalised row and
// g = grad_out · weight, grad_x = (g - y · mean(g · y)) / rms, and grad_weight is the sum of
// grad_out · y over the rows.
#include "parts/rows.cuh"

namespace {

enum class Order : uint8_t {
  fused,  // one rounding, at the end
  llama,  // the normalised value is rounded before the weight multiplies it
};

template <class T>
struct Problem {
  const T* x;
  const T* weight;
  float* inverse_rms;  // of each row; null unless a backward pass follows
  int64_t rows;
  int64_t n;
  float eps;
  float weight_offset;
};

template <class T, int Width, Order RoundingOrder>
__global__ void __launch_bounds__(max_threads) rms_norm(const Problem<T> p, T* out) {
  const int64_t row = own_row();
  if (row >= p.rows) {
    return;
  }
  const T* x = p.x + row * p.n;

  float squares = 0;
  for_each_chunk<Width>(p.n, [&](int64_t col) {
    const Chunk<Width> chunk = load<Width>(x + col);
#pragma unroll
    for (int j = 0; j < Width; ++j) {
      squares += chunk[j] * chunk[j];
    }
  });
  const float inverse_rms = rsqrtf(row_sum(squares) / static_cast<float>(p.n) + p.eps);
  if (p.inverse_rms != nullptr && threadIdx.x == 0) {
    p.inverse_rms[row] = inverse_rms;
  }

  for_each_chunk<Width>(p.n, [&](int64_t col) {
    const Chunk<Width> weights = load<Width>(p.weight + col);
    Chunk<Width> chunk = load<Width>(x + col);
#pragma unroll
    for (int j = 0; j < Width; ++j) {
      float normalised = chunk[j] * inverse_rms;
      if constexpr (RoundingOrder == Order::llama) {
        normalised = static_cast<float>(static_cast<T>(normalised));
      }
      chunk[j] = normalised * (weights[j] + p.weight_offset);
    }
    store(out + row * p.n + col, chunk);
  });
}

template <class T, int Width>
__global__ void __launch_bounds__(max_threads)
    input_gradient(const Problem<T> p, const T* grad_out, T* grad_x) {
  const int64_t row = own_row();
  if (row >= p.rows) {
    return;
  }
  const int64_t start = row * p.n;
  const float inverse_rms = p.inverse_rms[row];
  const auto read = [&](int64_t col, Chunk<Width>& normalised, Chunk<Width>& weighted) {
    const Chunk<Width> weights = load<Width>(p.weight + col);
    normalised = load<Width>(p.x + start + col);
    weighted = load<Width>(grad_out + start + col);
#pragma unroll
    for (int j = 0; j < Width; ++j) {
      normalised[j] *= inverse_rms;
      weighted[j] *= weights[j] + p.weight_offset;
    }
  };

  Chunk<Width> normalised;
  Chunk<Width> weighted;
  float products = 0;
  for_each_chunk<Width>(p.n, [&](int64_t col) {
    read(col, normalised, weighted);
#pragma unroll
    for (int j = 0; j < Width; ++j) {
      products += weighted[j] * normalised[j];
    }
  });
  const float projection = row_sum(products) / static_cast<float>(p.n);

  for_each_chunk<Width>(p.n, [&](int64_t col) {
    read(col, normalised, weighted);
    Chunk<Width> gradient;
#pragma unroll
    for (int j = 0; j < Width; ++j) {
      gradient[j] = (weighted[j] - normalised[j] * projection) * inverse_rms;
    }
    store(grad_x + start + col, gradient);
  });
}

// grad_weight is summed within bands of rows and then across them, since atomics would add in no
// fixed order. A thread takes a column, and blockIdx.y is the band.

int64_t band_count(int64_t rows) {
  constexpr int64_t min_rows = 16;
  constexpr int64_t max_bands = 256;
  return std::min(ceil_div(rows, min_rows), max_bands);
}

template <class T>
__global__ void sum_within_bands(const Problem<T> p, const T* grad_out, float* partials) {
  const int64_t col = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (col >= p.n) {
    return;
  }
  float sum = 0;
  for (int64_t row = blockIdx.y; row < p.rows; row += gridDim.y) {
    const float normalised = static_cast<float>(p.x[row * p.n + col]) * p.inverse_rms[row];
    sum += static_cast<float>(grad_out[row * p.n + col]) * normalised;
  }
  const int64_t place = blockIdx.y * p.n + col;
  partials[place] = sum;
}

template <class T>
__global__ void sum_across_bands(const float* partials, int64_t bands, int64_t n, T* grad_weight) {
  const int64_t col = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (col >= n) {
    return;
  }
  float sum = 0;
  for (int64_t band = 0; band < bands; ++band) {
    sum += partials[band * n + col];
  }
  grad_weight[col] = static_cast<T>(sum);
}

template <class T>
void launch_backward(const ulpgate::Call& call, const Problem<T>& p) {
  const T* grad_out = call.input("grad_out").data<T>();
  T* grad_x = call.output("grad_x").data<T>();
  const bool vectors = takes_vectors(p.n, p.x, p.weight, grad_out, grad_x);
  const RowLaunch shape(p.rows, vectors ? p.n / vector_width<T> : p.n);
  const auto kernel = vectors ? input_gradient<T, vector_width<T>> : input_gradient<T, 1>;
  kernel<<<shape.grid, shape.block, 0, call.stream()>>>(p, grad_out, grad_x);

  float* partials = p.inverse_rms + p.rows;
  const unsigned threads = threads_for(p.n);
  const dim3 grid(grid_of(ceil_div(p.n, threads)), band_count(p.rows));
  sum_within_bands<<<grid, threads, 0, call.stream()>>>(p, grad_out, partials);
  sum_across_bands<<<grid.x, threads, 0, call.stream()>>>(partials, grid.y, p.n,
                                                          call.output("grad_weight").data<T>());
}

template <class T, Order RoundingOrder>
void launch_as(const ulpgate::Call& call) {
  const ulpgate::TensorView x = call.input("x");
  const bool has_backward = call.has_input("grad_out");
  // Adding -0 changes no weight, where +0 would lose the sign of a zero.
  const double offset = call.has_attribute("weight_offset") ? call.real("weight_offset") : -0.0;
  const Problem<T> p = {x.data<T>(),
                        call.input("weight").data<T>(),
                        has_backward ? call.workspace<float>() : nullptr,
                        x.size(0),
                        x.size(1),
                        static_cast<float>(call.real("eps")),
                        static_cast<float>(offset)};
  T* out = call.output().data<T>();

  const bool vectors = takes_vectors(p.n, p.x, p.weight, out);
  const RowLaunch shape(p.rows, vectors ? p.n / vector_width<T> : p.n);
  const auto kernel =
      vectors ? rms_norm<T, vector_width<T>, RoundingOrder> : rms_norm<T, 1, RoundingOrder>;
  kernel<<<shape.grid, shape.block, 0, call.stream()>>>(p, out);
  if (has_backward) {
    launch_backward(call, p);
  }
  ulpgate::check(cudaGetLastError());
}

template <Order RoundingOrder>
void launch(const ulpgate::Call& call) {
  ulpgate::dispatch(call, [&](auto element) { launch_as<decltype(element), RoundingOrder>(call); });
}

uint64_t backward_bytes(const ulpgate::Call& call) {
  const int64_t rows = call.input("x").size(0);
  const int64_t n = call.input("x").size(1);
  return call.has_input("grad_out") ? (rows + band_count(rows) * n) * sizeof(float) : 0;
}

}  // namespace

ULPGATE_KERNEL(ulpgate::Kernel("rms_norm_fused", "rms_norm", launch<Order::fused>)
                   .features({"weight_offset", "backward"})
                   .workspace(backward_bytes));
ULPGATE_KERNEL(ulpgate::Kernel("rms_norm_llama", "rms_norm", launch<Order::llama>)
                   .features({"weight_offset"}));

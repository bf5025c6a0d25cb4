// residual_out = x + residual, and out = rms_norm(residual_out).
//
// The norm is of the rounded sum, which is all that the backward pass has too.
#include "parts/rows.cuh"

namespace {

template <class T>
struct Problem {
  const T* x;
  const T* residual;
  const T* weight;
  T* sum;
  float* inverse_rms;  // null unless a backward pass follows
  int64_t rows;
  int64_t n;
  float eps;
  float weight_offset;

  [[nodiscard]] __device__ float factor(int64_t col) const {
    return static_cast<float>(weight[col]) + weight_offset;
  }
  [[nodiscard]] __device__ float sum_at(int64_t place) const {
    return static_cast<float>(sum[place]);
  }
};

template <class T>
__global__ void add_rms_norm(const Problem<T> p, T* out) {
  if (own_row() >= p.rows) {
    return;
  }
  const int64_t first = own_row() * p.n;
  float squares = 0;
  for_each_chunk<1>(p.n, [&](int64_t col) {
    const auto sum = static_cast<T>(static_cast<float>(p.x[first + col]) +
                                    static_cast<float>(p.residual[first + col]));
    p.sum[first + col] = sum;
    squares += static_cast<float>(sum) * static_cast<float>(sum);
  });
  const float inverse_rms = rsqrtf(row_sum(squares) / static_cast<float>(p.n) + p.eps);
  for_each_chunk<1>(p.n, [&](int64_t col) {
    out[first + col] = static_cast<T>(p.sum_at(first + col) * inverse_rms * p.factor(col));
  });
  if (p.inverse_rms != nullptr && threadIdx.x == 0) {
    p.inverse_rms[own_row()] = inverse_rms;
  }
}

template <class T>
__global__ void row_gradients(const Problem<T> p, const T* grad_out, const T* passed_on, T* grad_x,
                              T* grad_residual) {
  if (own_row() >= p.rows) {
    return;
  }
  const int64_t first = own_row() * p.n;
  const float inverse_rms = p.inverse_rms[own_row()];
  const auto weighted = [&](int64_t col) {
    return static_cast<float>(grad_out[first + col]) * p.factor(col);
  };
  float along = 0;
  for_each_chunk<1>(
      p.n, [&](int64_t col) { along += weighted(col) * (p.sum_at(first + col) * inverse_rms); });
  along = row_sum(along) / static_cast<float>(p.n);
  for_each_chunk<1>(p.n, [&](int64_t col) {
    const float own = (weighted(col) - p.sum_at(first + col) * inverse_rms * along) * inverse_rms;
    grad_x[first + col] = grad_residual[first + col] =
        static_cast<T>(own + static_cast<float>(passed_on[first + col]));
  });
}

/// A thread takes each column.
template <class T>
__global__ void weight_gradient(const Problem<T> p, const T* grad_out, T* grad_weight) {
  if (const int64_t col = own_thread(); col < p.n) {
    float sum = 0;
    for (int64_t row = 0; row < p.rows; ++row) {
      sum += static_cast<float>(grad_out[row * p.n + col]) *
             (p.sum_at(row * p.n + col) * p.inverse_rms[row]);
    }
    grad_weight[col] = static_cast<T>(sum);
  }
}

uint64_t workspace_bytes(const ulpgate::Call& call) {
  return call.has_input("grad_out") ? sizeof(float) * call.input("x").size(0) : 0;
}

template <class T>
void launch_as(const ulpgate::Call& call) {
  const ulpgate::TensorView x = call.input("x");
  const bool goes_backward = call.has_input("grad_out");
  const Problem<T> p = {
      x.data<T>(),
      call.input("residual").data<T>(),
      call.input("weight").data<T>(),
      call.output("residual_out").data<T>(),
      goes_backward ? call.workspace<float>() : nullptr,
      x.size(0),
      x.size(1),
      static_cast<float>(call.real("eps")),
      call.has_attribute("weight_offset") ? static_cast<float>(call.real("weight_offset")) : 0};
  const RowLaunch shape(p.rows, p.n);
  add_rms_norm<<<shape.grid, shape.block, 0, call.stream()>>>(p, call.output().data<T>());
  if (goes_backward) {
    const T* grad_out = call.input("grad_out").data<T>();
    row_gradients<<<shape.grid, shape.block, 0, call.stream()>>>(
        p, grad_out, call.input("grad_residual_out").data<T>(), call.output("grad_x").data<T>(),
        call.output("grad_residual").data<T>());
    launch_for_each(weight_gradient<T>, p.n, call.stream(), p, grad_out,
                    call.output("grad_weight").data<T>());
  }
}

void launch(const ulpgate::Call& call) {
  ulpgate::dispatch(call, [&](auto element) { launch_as<decltype(element)>(call); });
  ulpgate::check(cudaGetLastError());
}

}  // namespace

ULPGATE_KERNEL(ulpgate::Kernel("add_rms_norm_fused", "add_rms_norm", launch)
                   .features({"weight_offset", "backward"})
                   .workspace(workspace_bytes));

// cuBLAS's batched product for the simulator's memory, by the definition of BLAS's dgemm.
#include <cuda_runtime_api.h>

#include <cstdlib>
#include <vector>

namespace {

/// A matrix that lies by columns, `step` apart.
std::vector<double> fetched(const double* matrix, long long rows, long long cols, long long step) {
  std::vector<double> values(static_cast<std::size_t>(step * (cols - 1) + rows));
  cudaMemcpy(values.data(), matrix, values.size() * sizeof(double), cudaMemcpyDeviceToHost);
  return values;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): cuBLAS names them.
extern "C" {

int products = 0;

int cublasCreate_v2(void** /*handle*/) {
  return 0;
}

int cublasSetStream_v2(void* /*handle*/, cudaStream_t /*stream*/) {
  return 0;
}

int cublasDestroy_v2(void* /*handle*/) {
  return 0;
}

int cublasDgemmStridedBatched(void* /*handle*/, int transposes_a, int transposes_b, int m, int n,
                              int k, const double* alpha, const double* a, int lda,
                              long long a_step, const double* b, int ldb, long long b_step,
                              const double* beta, double* c, int ldc, long long c_step, int batch) {
  constexpr int invalid_value = 7;
  if (lda < (transposes_a == 0 ? m : k) || transposes_b != 0 || ldb < k || ldc != m || *beta != 0) {
    return invalid_value;
  }
  const char* error = std::getenv("MOCK_BLAS_ERROR");
  const double factor = *alpha * (1 + (error == nullptr ? 0 : std::strtod(error, nullptr)));
  for (int member = 0; member < batch; ++member) {
    const auto left = transposes_a == 0 ? fetched(a + member * a_step, m, k, lda)
                                        : fetched(a + member * a_step, k, m, lda);
    const auto right = fetched(b + member * b_step, k, n, ldb);
    std::vector<double> out(static_cast<std::size_t>(m) * n);
    for (std::size_t place = 0; place < out.size() * k; ++place) {
      const std::size_t term = place % k;
      const std::size_t i = place / k % m;
      const std::size_t j = place / k / m;
      out[j * m + i] += factor * left[transposes_a == 0 ? term * lda + i : i * lda + term] *
                        right[j * ldb + term];
    }
    cudaMemcpy(c + member * c_step, out.data(), out.size() * sizeof(double),
               cudaMemcpyHostToDevice);
  }
  ++products;
  return 0;
}
}
// NOLINTEND(readability-identifier-naming)

// `language SCENARIO` runs device code that needs more than straight lines, and checks the results.
#include <cooperative_groups.h>

#include <cmath>

#include "testing.cuh"

namespace {

__global__ void print() {
  printf("block %d thread %u: %s %5.2f %lld %#x %c %%\n", blockIdx.x, threadIdx.x, "text",
         static_cast<float>(threadIdx.x) + 0.25F, -(1LL << 40), 255U, 'a' + threadIdx.x);
}

void printing() {
  print<<<2, 2>>>();
  std::puts("launched");
  EXPECT_OK(cudaDeviceSynchronize());
  std::puts("finished");
}

__host__ __device__ __noinline__ int fibonacci(int n) {
  return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2);
}

__device__ __noinline__ int negated(int n) {
  return -n;
}

using Function = int (*)(int);
__device__ Function functions[2] = {fibonacci, negated};

struct Shape {
  __device__ virtual ~Shape() {}  // NOLINT(modernize-use-equals-default): nvcc would warn.
  [[nodiscard]] __device__ virtual int area() const = 0;
};

struct Square : Shape {
  __device__ explicit Square(int length) : side(length) {}
  [[nodiscard]] __device__ int area() const override { return side * side; }
  int side;
};

struct Strip : Shape {
  __device__ explicit Strip(int length) : side(length) {}
  [[nodiscard]] __device__ int area() const override { return 2 * side; }
  int side;
};

__global__ void call_functions(int* out) {
  const int n = static_cast<int>(threadIdx.x);
  out[n] = functions[n % 2](n % 13);
}

__global__ void make_shapes(Shape** shapes) {
  const int n = static_cast<int>(threadIdx.x);
  shapes[n] = n % 3 == 0 ? static_cast<Shape*>(new Square(n)) : new Strip(n);
}

__global__ void use_shapes(Shape** shapes, int* out) {
  out[threadIdx.x] = shapes[threadIdx.x]->area();
  delete shapes[threadIdx.x];
}

void calls() {
  constexpr int threads = 48;
  int* results = managed<int>(threads);
  int* areas = managed<int>(threads);
  auto* shapes = managed<Shape*>(threads);
  call_functions<<<1, threads>>>(results);
  make_shapes<<<1, threads>>>(shapes);
  use_shapes<<<1, threads>>>(shapes, areas);
  EXPECT_OK(cudaDeviceSynchronize());
  for (int n = 0; n < threads; ++n) {
    EXPECT(results[n] == (n % 2 == 0 ? fibonacci(n % 13) : -(n % 13)));
    EXPECT(areas[n] == (n % 3 == 0 ? n * n : 2 * n));
  }
}

/// Each round moves every value one block down.
__global__ void rotate(int* values, int rounds) {
  const cooperative_groups::grid_group grid = cooperative_groups::this_grid();
  const unsigned own = blockIdx.x * blockDim.x + threadIdx.x;
  for (int round = 0; round < rounds; ++round) {
    const int next = values[(own + blockDim.x) % (gridDim.x * blockDim.x)];
    grid.sync();
    values[own] = next;
    grid.sync();
  }
}

void grid_sync() {
  constexpr int blocks = 7;
  constexpr int threads = 64;
  int* values = managed<int>(blocks * threads);
  for (int i = 0; i < blocks * threads; ++i) {
    values[i] = i;
  }
  int rounds = 3;
  void* arguments[] = {static_cast<void*>(&values), &rounds};
  EXPECT_OK(cudaLaunchCooperativeKernel(rotate, blocks, threads, arguments));
  EXPECT_OK(cudaDeviceSynchronize());
  for (int i = 0; i < blocks * threads; ++i) {
    EXPECT(values[i] == (i + rounds * threads) % (blocks * threads));
  }
}

__global__ void harmonic_sum(float* sum) {
  atomicAdd(sum, 1.0F / static_cast<float>(blockIdx.x * blockDim.x + threadIdx.x + 1));
}

/// Its last bits depend on the order of the additions.
void float_atomics() {
  auto* sum = managed<float>(1);
  harmonic_sum<<<200, 96>>>(sum);
  EXPECT_OK(cudaDeviceSynchronize());
  EXPECT(std::abs(*sum - (std::log(200.0 * 96) + 0.57724)) < 2e-3);
  std::printf("%a\n", *sum);
}

template <class T>
__host__ __device__ T formula(T x) {
  return std::exp(x) / (2 + std::sin(x)) + std::log(x) * std::cos(x) + std::sqrt(x) * std::tanh(x) +
         std::pow(x, T{1.5});
}

__global__ void evaluate(float* values) {
  values[threadIdx.x] = formula(values[threadIdx.x]);
}

/// The bound leaves room for --use_fast_math, whose tanh has 11 bits.
void functions_of_floats() {
  constexpr int threads = 64;
  auto* values = managed<float>(threads);
  for (int i = 0; i < threads; ++i) {
    values[i] = 1 + static_cast<float>(i) / 32;
  }
  evaluate<<<1, threads>>>(values);
  EXPECT_OK(cudaDeviceSynchronize());
  for (int i = 0; i < threads; ++i) {
    EXPECT(std::abs(values[i] / formula(1 + i / 32.0) - 1) < 3e-4);
    std::printf("%a\n", values[i]);
  }
}

}  // namespace

int main(int count, char** arguments) {
  return run_scenario(count, arguments,
                      {SCENARIO(printing), SCENARIO(calls), SCENARIO(grid_sync),
                       SCENARIO(float_atomics), SCENARIO(functions_of_floats)});
}

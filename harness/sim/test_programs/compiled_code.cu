// For tests: ordinary CUDA, whose PTX the compiler and NVIDIA's libraries choose. Each exported
// function returns how many results differ from the host's, or -1 if a CUDA call failed.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include <cmath>
#include <cstdint>
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>
#include <vector>

namespace {

constexpr int threads = 256;
constexpr int slots = 16;

__constant__ double factors[2];
__device__ int counter = 100;

__host__ __device__ uint64_t scrambled(int thread, int salt) {
  const uint64_t x = static_cast<uint64_t>(thread * 31 + salt + 1) * 0x9e3779b97f4a7c15ULL;
  return (x ^ (x >> 29U)) * 0xbf58476d1ce4e5b9ULL;
}

__host__ __device__ float in_range(int thread, int salt, float width) {
  return static_cast<float>(static_cast<int32_t>(scrambled(thread, salt))) * 0x1p-31F * width;
}

struct Integers {
  __host__ __device__ void operator()(int thread, double* out) const {
    const auto a = static_cast<int64_t>(scrambled(thread, 0));
    const auto b = static_cast<int32_t>(scrambled(thread, 1) >> 40U) - (1 << 23);
    int table[8];
    for (int i = 0; i < 8; ++i) {
      table[i] = i * b;
    }
    const int64_t quotient = a / (b | 1);
    const int by_constant = b / 7 + b % 13;
    out[0] = static_cast<double>(quotient);
    out[1] = static_cast<double>(static_cast<uint64_t>(a) % 1000003);
    out[2] = by_constant;
    out[3] = static_cast<int8_t>(a) * static_cast<uint16_t>(b);
    out[4] = table[a & 7];
    out[5] = static_cast<double>(a >> (b & 63));
    out[6] = static_cast<double>(static_cast<int64_t>(in_range(thread, 2, 1e12F)));
    out[7] = static_cast<float>(static_cast<uint64_t>(a));
  }
};

struct Narrowing {
  __host__ __device__ void operator()(int thread, double* out) const {
    const float x = in_range(thread, 0, 600);
    const float y = in_range(thread, 1, 1e-4F);
    out[0] = __half2float(__float2half(y));
    out[1] = __half2float(__float2half_rd(x));
    out[2] = __bfloat162float(__float2bfloat16_rz(x));
    out[3] = __bfloat162float(__double2bfloat16(x));
    out[4] = static_cast<float>(__nv_fp8_e4m3(x));
    out[5] = static_cast<float>(__nv_fp8_e5m2(y));
    out[6] = __high2float(__hmul2_rn(__floats2half2_rn(y, x), __floats2half2_rn(x, 0.3F)));
    out[7] = __bfloat162float(__hadd(__float2bfloat16(x), __float2bfloat16(3.3F)));
    out[8] = __half2float(__hmax(__float2half(x), __float2half(y)));
  }
};

struct Libm {
  __host__ __device__ void operator()(int thread, double* out) const {
    const float x = in_range(thread, 0, 20);
    out[0] = expf(x);
    out[1] = logf(fabsf(x));
    out[2] = tanhf(x / 8);
    out[3] = erff(x / 8);
    out[4] = sinf(x * 1e6F);
    out[5] = powf(fabsf(x), 1.7F);
    out[6] = pow(fabs(double{x}), 2.3);
    out[7] = exp(double{x}) + sqrt(fabs(double{x}));
    out[8] = fmodf(x, 0.7F);
    out[9] = log1pf(x * x) + floorf(x) * floorf(x);
  }
};

struct Cooperation {
  __host__ __device__ void operator()(int thread, double* out) const {
#ifdef __CUDA_ARCH__
    namespace cg = cooperative_groups;
    __shared__ cub::BlockReduce<float, threads>::TempStorage for_sum;
    __shared__ cub::BlockScan<int, threads>::TempStorage for_scan;
    const float sum = cub::BlockReduce<float, threads>(for_sum).Sum(static_cast<float>(thread));
    int before = 0;
    cub::BlockScan<int, threads>(for_scan).ExclusiveSum(thread, before);
    out[0] = thread == 0 ? sum : 0;
    out[1] = before;
    out[2] =
        cg::reduce(cg::tiled_partition<8>(cg::this_thread_block()), thread, cg::greater<int>());
    out[3] = __popc(__ballot_sync(~0U, thread % 4 == 0 ? 1 : 0));
    atomicAdd(&counter, 1);
    out[4] = __syncthreads_count(thread < 9 ? 1 : 0);
    out[5] = counter;
    out[6] = factors[thread % 2];
#else
    const int before = thread * (thread - 1) / 2;
    out[0] = thread == 0 ? 32640 : 0;
    out[1] = before;
    out[2] = thread | 7;
    out[3] = 8;
    out[4] = 9;
    out[5] = 100 + threads;
    out[6] = thread % 2 == 0 ? 1.5 : -2;
#endif
  }
};

template <class Function>
__global__ void evaluate(double* out) {
  Function()(static_cast<int>(threadIdx.x), out + std::size_t{threadIdx.x} * slots);
}

template <class Function>
int count_differences(double tolerance) {
  constexpr std::size_t count = std::size_t{threads} * slots;
  constexpr double host_factors[2] = {1.5, -2};
  double* device = nullptr;
  std::vector<double> actual(count);
  cudaMalloc(&device, count * sizeof(double));
  cudaMemset(device, 0, count * sizeof(double));
  cudaMemcpyToSymbol(factors, host_factors, sizeof host_factors);
  evaluate<Function><<<1, threads>>>(device);
  cudaMemcpy(actual.data(), device, count * sizeof(double), cudaMemcpyDeviceToHost);
  cudaFree(device);
  if (cudaGetLastError() != cudaSuccess) {
    return -1;
  }
  int differences = 0;
  for (int thread = 0; thread < threads; ++thread) {
    double expected[slots] = {};
    Function()(thread, expected);
    for (int i = 0; i < slots; ++i) {
      const double error = std::abs(actual[thread * slots + i] - expected[i]);
      differences += error <= tolerance * std::abs(expected[i]) ? 0 : 1;
    }
  }
  return differences;
}

}  // namespace

extern "C" int integers() {
  return count_differences<Integers>(0);
}

extern "C" int narrowing() {
  return count_differences<Narrowing>(0);
}

/// CUDA documents at most 4 ULP for these functions.
extern "C" int libm() {
  return count_differences<Libm>(0x1p-21);
}

extern "C" int cooperation() {
  return count_differences<Cooperation>(0);
}

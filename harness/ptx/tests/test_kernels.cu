// Kernels that compiled_test.cpp runs from nvcc's PTX.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <mma.h>

#include "test_kernels.h"

namespace {

namespace wmma = nvcuda::wmma;
using ulpgate::ptx::WmmaProblem;

template <class Use, int M, int N, int K, class Element, class Order>
using Factor = wmma::fragment<Use, M, N, K, Element, Order>;

template <int M, int N, int K, class Element, class Sum, class Result, class OrderA, class OrderB>
__device__ void multiply_in_order(const WmmaProblem& problem, const void* a_start) {
  Factor<wmma::matrix_a, M, N, K, Element, OrderA> a;
  Factor<wmma::matrix_b, M, N, K, Element, OrderB> b;
  wmma::fragment<wmma::accumulator, M, N, K, Sum> c;
  wmma::fragment<wmma::accumulator, M, N, K, Result> d;
  using Stored = decltype(a)::storage_element_type;
  const auto order = problem.sums_by_row ? wmma::mem_row_major : wmma::mem_col_major;
  wmma::load_matrix_sync(a, static_cast<const Stored*>(a_start), WmmaProblem::stride);
  wmma::load_matrix_sync(b, static_cast<const Stored*>(problem.b), WmmaProblem::stride);
  wmma::load_matrix_sync(c, static_cast<const Sum*>(problem.c), WmmaProblem::stride, order);
  if constexpr (K == 128) {
    wmma::bmma_sync(d, a, b, c);
  } else {
    wmma::mma_sync(d, a, b, c);
  }
  wmma::store_matrix_sync(static_cast<Result*>(problem.d), d, WmmaProblem::stride, order);
}

/// a comes through shared memory, with no barrier but wmma's own.
template <int M, int N, int K, class Element, class Sum, class Result = Sum>
__device__ void multiply(const WmmaProblem& problem) {
  __shared__ uint4 staged[WmmaProblem::matrix_bytes / sizeof(uint4)];
#pragma unroll 1
  for (unsigned i = threadIdx.x; i < WmmaProblem::matrix_bytes / sizeof(uint4); i += warpSize) {
    staged[i] = static_cast<const uint4*>(problem.a)[i];
  }
  using Row = wmma::row_major;
  using Col = wmma::col_major;
  if (problem.a_by_row && !problem.b_by_row) {
    multiply_in_order<M, N, K, Element, Sum, Result, Row, Col>(problem, staged);
  } else if constexpr (K <= 16) {
    if (problem.a_by_row) {
      multiply_in_order<M, N, K, Element, Sum, Result, Row, Row>(problem, staged);
    } else if (problem.b_by_row) {
      multiply_in_order<M, N, K, Element, Sum, Result, Col, Row>(problem, staged);
    } else {
      multiply_in_order<M, N, K, Element, Sum, Result, Col, Col>(problem, staged);
    }
  }
}

}  // namespace

#define WMMA_KERNEL(types, M, N, K, ...)                                           \
  extern "C" __global__ void wmma_##types##_##M##_##N##_##K(WmmaProblem problem) { \
    multiply<M, N, K, __VA_ARGS__>(problem);                                       \
  }
#define WMMA_KERNELS(types, ...)              \
  WMMA_KERNEL(types, 16, 16, 16, __VA_ARGS__) \
  WMMA_KERNEL(types, 32, 8, 16, __VA_ARGS__)  \
  WMMA_KERNEL(types, 8, 32, 16, __VA_ARGS__)

// By the types of the factors, of c and of d.
WMMA_KERNELS(f16_f32_f32, half, float)
WMMA_KERNELS(f16_f16_f16, half, half)
WMMA_KERNELS(f16_f16_f32, half, half, float)
WMMA_KERNELS(f16_f32_f16, half, float, half)
WMMA_KERNELS(bf16_f32_f32, __nv_bfloat16, float)
WMMA_KERNELS(s8_s32_s32, signed char, int)
WMMA_KERNELS(u8_s32_s32, unsigned char, int)
WMMA_KERNEL(tf32_f32_f32, 16, 16, 8, wmma::precision::tf32, float)
WMMA_KERNEL(f64_f64_f64, 8, 8, 4, double, double)
WMMA_KERNEL(s4_s32_s32, 8, 8, 32, wmma::experimental::precision::s4, int)
WMMA_KERNEL(u4_s32_s32, 8, 8, 32, wmma::experimental::precision::u4, int)
WMMA_KERNEL(b1_s32_s32, 8, 8, 128, wmma::experimental::precision::b1, int)

// Each replaces a thread's double by the function's value in fp32 or in fp64.
#define MATH_KERNELS(name)                                        \
  extern "C" __global__ void name##_f32(double* x) {              \
    x[threadIdx.x] = name##f(static_cast<float>(x[threadIdx.x])); \
  }                                                               \
  extern "C" __global__ void name##_f64(double* x) {              \
    x[threadIdx.x] = name(x[threadIdx.x]);                        \
  }

MATH_KERNELS(sin)
MATH_KERNELS(tan)
MATH_KERNELS(exp)
MATH_KERNELS(log)
MATH_KERNELS(tanh)
MATH_KERNELS(erf)
MATH_KERNELS(atan)
MATH_KERNELS(cbrt)
MATH_KERNELS(rsqrt)
MATH_KERNELS(asinh)

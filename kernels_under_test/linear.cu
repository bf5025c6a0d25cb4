// out = x weightᵀ, as one tiled product. With fp8 factors, each row of x and of weight has a scale,
// which multiplies the fp32 sums. Blocks with scales of their own, and the gradients, go through a
// product on CUDA cores. On Hopper, 16-bit factors take the product in parts/hopper.
#include "parts/codes.cuh"
#include "parts/gathered_product.cuh"
#include "parts/hopper/product.cuh"
#include "parts/product.cuh"

namespace {

enum class Fp8 : uint8_t { e4m3, e5m2 };

/// Bytes 1 and 3 of `word` as two fp16 values, which hold every fp8 value exactly.
template <Fp8 Format>
__device__ uint32_t widen(uint32_t word) {
  if constexpr (Format == Fp8::e5m2) {
    return word & 0xff00ff00U;
  } else {
    constexpr uint32_t signs = 0x80008000U;
    const uint32_t magnitudes = word & 0x7f007f00U;
    // Only NaN has all seven bits set, so only it carries into the sign's place.
    const uint32_t carries = (magnitudes + 0x01000100U) & signs;
    uint32_t halves = (word & signs) | (magnitudes >> 1) | (carries - (carries >> 15));
    // The exponents' biases differ by 8. A multiplication also gets the subnormals right.
    constexpr uint32_t two_to_the_8 = 0x5c005c00U;
    asm("mul.rn.f16x2 %0, %0, %1;" : "+r"(halves) : "r"(two_to_the_8));
    return halves;
  }
}

template <Fp8 Format>
__device__ Fragment widen(const Fragment& bytes, int shift) {
  Fragment halves;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    halves.words[i] = widen<Format>(bytes.words[i] << shift);
  }
  return halves;
}

/// A 16x32 block of x in `Format` by 32x8 weights in e4m3.
template <Fp8 Format>
struct Fp8Mma {
  __device__ static void add(float (&sum)[4], const Fragment& a, const Fragment& b, int half) {
#if __CUDA_ARCH__ >= 890
    // Ada's fp8 accumulator keeps 13 bits, so the running sum stays outside the tensor core.
    float part[4] = {};
#define ULPGATE_MMA(type)                                                         \
  asm("mma.sync.aligned.m16n8k32.row.col.f32." type                               \
      ".e4m3.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(part[0]), "+f"(part[1]), "+f"(part[2]), "+f"(part[3])                \
      : "r"(a.words[0]), "r"(a.words[1]), "r"(a.words[2]), "r"(a.words[3]),       \
        "r"(b.words[2 * half]), "r"(b.words[2 * half + 1]))
    if constexpr (Format == Fp8::e4m3) {
      ULPGATE_MMA("e4m3");
    } else {
      ULPGATE_MMA("e5m2");
    }
#undef ULPGATE_MMA
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      sum[i] += part[i];
    }
#else
    // The odd terms and then the even ones: any order does, if both factors share it.
    multiply_add<__half>(sum, widen<Format>(a, 0), widen<Fp8::e4m3>(b, 0), half);
    multiply_add<__half>(sum, widen<Format>(a, 8), widen<Fp8::e4m3>(b, 8), half);
#endif
  }
};

template <class T>
struct ScaledStore {
  T* out;
  const float* x_scale;
  const float* weight_scale;
  const T* bias;  // may be null

  __device__ void operator()(int64_t row, int64_t col, int64_t n, const float (&sums)[1]) const {
    Rounding<T>{out, n, bias}(row, col, sums[0] * x_scale[row] * weight_scale[col]);
  }
};

template <class T>
struct BiasedStore {
  T* out;
  const T* bias;  // may be null

  __device__ void operator()(int64_t row, int64_t col, int64_t n, const float (&sums)[1]) const {
    Rounding<T>{out, n, bias}(row, col, sums[0]);
  }
};

struct Ones {
  [[nodiscard]] __device__ float operator()(int64_t /*row*/, int64_t /*col*/) const { return 1; }
};

template <class T>
const T* bias_of(const ulpgate::Call& call) {
  return call.has_input("bias") ? call.input("bias").data<T>() : nullptr;
}

template <class T>
Product<T, 1> factors_of(const ulpgate::Call& call) {
  const ulpgate::TensorView x = call.input("x");
  const ulpgate::TensorView weight = call.input("weight");
  return {x.data<T>(), {weight.data<T>()}, x.size(0), weight.size(0), x.size(1)};
}

template <class T>
void launch_fp8(const ulpgate::Call& call) {
  const UlpgateDtype x = call.input("x").dtype();
  if ((x != ULPGATE_E4M3 && x != ULPGATE_E5M2) || call.input("weight").dtype() != ULPGATE_E4M3) {
    throw std::invalid_argument("with scales, x must be e4m3 or e5m2, and weight must be e4m3");
  }
  const ScaledStore<T> store = {call.output().data<T>(), call.input("x_scale").data<float>(),
                                call.input("weight_scale").data<float>(), bias_of<T>(call)};
  if (x == ULPGATE_E4M3) {
    multiply_with<Fp8Mma<Fp8::e4m3>>(factors_of<uint8_t>(call), store, call.stream());
  } else {
    multiply_with<Fp8Mma<Fp8::e5m2>>(factors_of<uint8_t>(call), store, call.stream());
  }
}

template <class T>
void launch_backward(const ulpgate::Call& call) {
  if (call.has_input("grad_out_scale")) {
    multiply_backward<T>(call, Dequantised::of(call, "x"), Dequantised::of(call, "weight"),
                         Dequantised::of(call, "grad_out"));
    return;
  }
  const ulpgate::TensorView grad = call.input("grad_out");
  multiply_backward<T>(call, matrix_of<T>(call.input("x")), matrix_of<T>(call.input("weight")),
                       matrix_of<T>(grad));
  if (call.has_input("bias")) {
    multiply_gathered(Ones(), Transposed<Strided<T>>{matrix_of<T>(grad)},
                      Rounding<T>{call.output("grad_bias").data<T>(), grad.size(1)},
                      {1, grad.size(1), grad.size(0)}, call.stream());
  }
}

template <class T>
void launch_as(const ulpgate::Call& call) {
  const ulpgate::TensorView out = call.output();
  if (call.has_attribute("x_block")) {
    multiply_gathered(Dequantised::of(call, "x"), Dequantised::of(call, "weight"),
                      Rounding<T>{out.data<T>(), out.size(1), bias_of<T>(call)},
                      {out.size(0), out.size(1), call.input("x").size(1)}, call.stream());
  } else if (call.has_input("x_scale")) {
    launch_fp8<T>(call);
  } else {
    const Product<T, 1> factors = factors_of<T>(call);
    const BiasedStore<T> store = {out.data<T>(), bias_of<T>(call)};
    if (!try_multiply_on_hopper(factors, store, call.stream())) {
      multiply(factors, store, call.stream());
    }
  }
  if (call.has_input("grad_out")) {
    launch_backward<T>(call);
  }
}

void launch(const ulpgate::Call& call) {
  ulpgate::dispatch(call, [&](auto element) { launch_as<decltype(element)>(call); });
}

}  // namespace

ULPGATE_KERNEL(ulpgate::Kernel("linear_tiled", "linear", launch)
                   .features({"fp8", "block_scales", "bias", "fp8_backward", "backward"}));

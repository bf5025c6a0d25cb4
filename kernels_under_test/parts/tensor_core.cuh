// The tensor-core pipeline: cp.async into shared tiles, ldmatrix into fragments, mma.sync.
//
// Of a 16x8 accumulator, lane L holds rows L/4 (elements 0 and 1) and L/4 + 8 (elements 2 and 3),
// at columns 2(L%4) and 2(L%4) + 1.
#pragma once

#include <type_traits>

#include "warp.cuh"

struct Fragment {
  uint32_t words[4];
};

__device__ inline uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

/// A row-major tile in shared memory. Rows are padded by 16 bytes, so that the eight rows of an
/// ldmatrix fall in different banks.
template <class T, int Rows, int Cols>
struct alignas(16) Tile {
  static constexpr int chunk = 16 / sizeof(T);
  T values[Rows][Cols + chunk];

  /// Starts the whole block copying from `source`, of which `rows` by `cols` exist. The rest of
  /// the tile becomes zero. It is complete after a wait and a barrier.
  __device__ void fetch(const T* source, int64_t stride, int64_t rows, int64_t cols) {
    const bool aligned = is_vector_aligned(source) && stride % chunk == 0;
#pragma unroll 1
    for (int i = static_cast<int>(threadIdx.x); i < Rows * Cols / chunk;
         i += static_cast<int>(blockDim.x)) {
      const int row = i / (Cols / chunk);
      const int col = i % (Cols / chunk) * chunk;
      const int64_t left = row < rows && col < cols ? cols - col : 0;
      const int present = left < chunk ? static_cast<int>(left) : chunk;
      const T* from = present > 0 ? source + row * stride + col : source;
      if (aligned) {
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                     :
                     : "r"(shared_address(&values[row][col])), "l"(from),
                       "r"(present * static_cast<int>(sizeof(T)))
                     : "memory");
      } else {
#pragma unroll
        for (int j = 0; j < chunk; ++j) {
          values[row][col + j] = j < present ? from[j] : T(0.0F);
        }
      }
    }
  }

  /// The block of 16 rows by 32 bytes at (row, col), as the left factor of one product.
  __device__ Fragment left_factor(int row, int col) const {
    const int lane = static_cast<int>(threadIdx.x) % warp_lanes;
    return load<false>(row + lane % 16, col + lane / 16 * chunk);
  }

  /// The same block as the right factors of two products, with the sum running along its rows.
  __device__ Fragment right_factors(int row, int col) const {
    const int lane = static_cast<int>(threadIdx.x) % warp_lanes;
    return load<false>(row + lane % 8 + lane / 16 * 8, col + lane / 8 % 2 * chunk);
  }

  /// The same, with the sum running down its columns. For 16-bit types alone.
  __device__ Fragment right_factors_transposed(int row, int col) const {
    const int lane = static_cast<int>(threadIdx.x) % warp_lanes;
    return load<true>(row + lane % 16, col + lane / 16 * 8);
  }

 private:
  template <bool Transposed>
  __device__ Fragment load(int row, int col) const {
    Fragment f;
    const uint32_t address = shared_address(&values[row][col]);
    if constexpr (Transposed) {
      asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                   : "=r"(f.words[0]), "=r"(f.words[1]), "=r"(f.words[2]), "=r"(f.words[3])
                   : "r"(address)
                   : "memory");
    } else {
      asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                   : "=r"(f.words[0]), "=r"(f.words[1]), "=r"(f.words[2]), "=r"(f.words[3])
                   : "r"(address)
                   : "memory");
    }
    return f;
  }
};

__device__ inline void commit_fetches() {
  asm volatile("cp.async.commit_group;" ::: "memory");
}

/// Waits until at most `Pending` of this thread's committed groups are in flight.
template <int Pending>
__device__ void await_fetches() {
  asm volatile("cp.async.wait_group %0;" : : "n"(Pending) : "memory");
}

/// sum += a b, for a 16x16 `a` and the 16x8 half of `b` numbered `half`.
template <class T>
__device__ void multiply_add(float (&sum)[4], const Fragment& a, const Fragment& b, int half) {
#define ULPGATE_MMA(type)                                                    \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                 \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])               \
      : "r"(a.words[0]), "r"(a.words[1]), "r"(a.words[2]), "r"(a.words[3]),  \
        "r"(b.words[2 * half]), "r"(b.words[2 * half + 1]))
  if constexpr (std::is_same_v<T, __half>) {
    ULPGATE_MMA("f16");
  } else {
    ULPGATE_MMA("bf16");
  }
#undef ULPGATE_MMA
}

/// Rounds two values to T and packs them as one word of a fragment.
template <class T>
__device__ uint32_t pack(float low, float high) {
  uint32_t word = 0;
  if constexpr (std::is_same_v<T, __half>) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  }
  return word;
}

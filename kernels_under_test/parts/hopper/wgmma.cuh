// wgmma, by which the four warps of a warpgroup multiply whole tiles while they do other work:
//
//     begin_products(sums);
//     start_product(sums, a, b);    // any number of them
//     commit_products();
//     await_products(sums);         // only now may `sums` be read, and `a` and `b` overwritten
//
// Warp w gets rows 16w to 16w + 15, as mma.sync's 16x8 accumulators side by side. Each instruction
// adds 16 terms with the arithmetic of one mma.sync, so the same order gives the same bits.
#pragma once

#include "tma.cuh"

constexpr int warpgroup_threads = 4 * warp_lanes;
/// The instructions that cover a tile's terms, and the 16x8 accumulators that cover its columns.
constexpr int wgmma_steps = swizzled_size / 16;
constexpr int wgmma_accumulators = swizzled_size / 8;

/// The shuffle tells the compiler that a warp's lanes agree, and so take the same branches.
__device__ inline int own_warpgroup() {
  return __shfl_sync(all_lanes, static_cast<int>(threadIdx.x) / warpgroup_threads, 0);
}

/// How wgmma finds the part of a tile that starts at (row, col), for a row that is a multiple of 8.
template <class T>
__device__ uint64_t descriptor_of(const SwizzledTile<T>& tile, int row, int col) {
  // Addresses and distances are in units of 16 bytes.
  const uint64_t start = shared_address(&tile.values[row][col]) % (1U << 18) / 16;
  constexpr uint64_t to_next_tile = 1;  // unused: no instruction here is wider than a tile
  constexpr uint64_t to_next_8_rows = 8 * sizeof(tile.values[0]) / 16;
  constexpr uint64_t swizzle_128_bytes = 1;
  return start | to_next_tile << 16 | to_next_8_rows << 32 | swizzle_128_bytes << 62;
}

/// Emits nothing. The compiler takes a wgmma to be over when its statement is, and this keeps it
/// from moving other uses of the registers across a fence or a wait.
template <int Count>
__device__ void pin(float (&sums)[Count][4]) {
#pragma unroll
  for (int i = 0; i < 4 * Count; ++i) {
    asm volatile("" : "+f"(sums[i / 4][i % 4]) : : "memory");
  }
}

template <int Count>
__device__ void pin(Fragment (&factors)[Count]) {
#pragma unroll
  for (int i = 0; i < 4 * Count; ++i) {
    asm volatile("" : "+r"(factors[i / 4].words[i % 4]) : : "memory");
  }
}

/// Orders what the thread has written to these registers before the products that follow.
template <class... Registers>
__device__ void begin_products(Registers&... registers) {
  (pin(registers), ...);
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

/// Makes a group of the products that were started since the last one.
__device__ inline void commit_products() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

/// Waits until at most the last `Pending` groups are in flight.
template <int Pending>
__device__ void await_earlier_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" : : "n"(Pending) : "memory");
}

template <int Count>
__device__ void await_products(float (&sums)[Count][4]) {
  await_earlier_products<0>();
  pin(sums);
}

#define ULPGATE_FOUR(i) "+f"(sums[i][0]), "+f"(sums[i][1]), "+f"(sums[i][2]), "+f"(sums[i][3])
#define ULPGATE_WGMMA(type, operands, ...)                                               \
  asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32." type "." type               \
               " {%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15," \
               " %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29,"  \
               " %30, %31}, " operands ";"                                               \
               : ULPGATE_FOUR(0), ULPGATE_FOUR(1), ULPGATE_FOUR(2), ULPGATE_FOUR(3),     \
                 ULPGATE_FOUR(4), ULPGATE_FOUR(5), ULPGATE_FOUR(6), ULPGATE_FOUR(7)      \
               : __VA_ARGS__                                                             \
               : "memory")
#define ULPGATE_WGMMA_OF_T(...)              \
  if constexpr (std::is_same_v<T, __half>) { \
    ULPGATE_WGMMA("f16", __VA_ARGS__);       \
  } else {                                   \
    ULPGATE_WGMMA("bf16", __VA_ARGS__);      \
  }

/// Starts sums += a bᵀ, in the eight accumulators from `sums` on.
template <class T>
__device__ void start_product(float (*sums)[4], const SwizzledTile<T>& a,
                              const SwizzledTile<T>& b) {
#pragma unroll
  for (int step = 0; step < wgmma_steps; ++step) {
    // After the factors: add to the sums, the signs of a and b, and neither is transposed.
    ULPGATE_WGMMA_OF_T("%32, %33, 1, 1, 1, 0, 0", "l"(descriptor_of(a, 0, 16 * step)),
                       "l"(descriptor_of(b, 0, 16 * step)))
  }
}

/// Starts sums += a b, where each warp holds its 16 rows of `a` as left factors of mma.sync.
template <class T>
__device__ void start_product(float (*sums)[4], const Fragment (&a)[wgmma_steps],
                              const SwizzledTile<T>& b) {
#pragma unroll
  for (int step = 0; step < wgmma_steps; ++step) {
    // The last 1 says that the sum runs down the columns of b.
    const uint32_t(&words)[4] = a[step].words;
    ULPGATE_WGMMA_OF_T("{%32, %33, %34, %35}, %36, 1, 1, 1, 1", "r"(words[0]), "r"(words[1]),
                       "r"(words[2]), "r"(words[3]), "l"(descriptor_of(b, 16 * step, 0)))
  }
}

#undef ULPGATE_WGMMA_OF_T
#undef ULPGATE_WGMMA
#undef ULPGATE_FOUR

/// Where this thread's first sum lies in its warpgroup's product.
__device__ inline int own_first_row() {
  const int thread = static_cast<int>(threadIdx.x) % warpgroup_threads;
  return thread / warp_lanes * 16 + thread % warp_lanes / 4;
}

__device__ inline int own_first_col() {
  return static_cast<int>(threadIdx.x) % 4 * 2;
}

/// Calls `visit(row, col, sum)` for each of this thread's sums.
template <class Visit>
__device__ void for_each_sum(const float (&sums)[wgmma_accumulators][4], Visit visit) {
#pragma unroll
  for (int i = 0; i < 4 * wgmma_accumulators; ++i) {
    visit(own_first_row() + i % 4 / 2 * 8, own_first_col() + i / 4 * 8 + i % 2, sums[i / 4][i % 4]);
  }
}

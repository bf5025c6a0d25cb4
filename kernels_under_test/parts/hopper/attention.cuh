// Attention's forward pass on Hopper. A block is one warpgroup, and takes 64 queries. Its first
// thread fetches the next keys and values while all of them work on the current ones.
#pragma once

#include "../online_softmax.cuh"
#include "launch.cuh"
#include "wgmma.cuh"

static_assert(flash_tile == swizzled_size, "other tiles would rescale at other keys");

struct AttentionMaps {
  CUtensorMap q;
  CUtensorMap k;
  CUtensorMap v;
};

/// A block's part of the problem, and this lane's place in it.
template <class T>
struct AttentionBlock {
  int head;
  Problem<T> p;  // from that head on
  int first_query;
  int steps;      // tiles of keys; not positive if the queries see none
  int query;      // the first of the lane's two
  int first_col;  // of the lane's scores and sums

  __device__ explicit AttentionBlock(const Problem<T>& whole)
      : head(static_cast<int>(blockIdx.x / ceil_div(whole.seq, flash_tile))),
        p(whole.for_head(head)),
        first_query(static_cast<int>(blockIdx.x % ceil_div(p.seq, flash_tile)) * flash_tile),
        steps(static_cast<int>(ceil_div(p.key_end(first_query + flash_tile), flash_tile))),
        query(first_query + own_first_row()),
        first_col(own_first_col()) {}
};

/// 64 tokens of a head, as tiles of 64 channels.
template <class T, int Dim>
struct TokenTiles {
  static constexpr int count = Dim / swizzled_size;
  SwizzledTile<T> tiles[count];

  __device__ void fetch(const CUtensorMap& map, int head, int token, Mbarrier& landed) {
#pragma unroll
    for (int i = 0; i < count; ++i) {
      tiles[i].fetch(map, head, token, i * swizzled_size, landed);
    }
  }
};

template <class T, int Dim>
struct AttentionShared {
  using Tokens = TokenTiles<T, Dim>;
  struct KeysAndValues {
    Tokens k;
    Tokens v;
  };

  Tokens q;
  Pipeline<KeysAndValues, 2> pipeline;
  Mbarrier q_landed;

  /// The first thread starts the copies for `step`, if there is such a step.
  __device__ void fetch_keys(const AttentionMaps& maps, const AttentionBlock<T>& block, int step) {
    if (threadIdx.x == 0 && step < block.steps) {
      const int head = block.head / block.p.group;
      Mbarrier& landed = pipeline.acquire(step, sizeof(KeysAndValues));
      pipeline.stage(step).k.fetch(maps.k, head, step * flash_tile, landed);
      pipeline.stage(step).v.fetch(maps.v, head, step * flash_tile, landed);
    }
  }
};

/// Starts scores += q kᵀ.
template <class T, int Dim>
__device__ void start_scores(Scores& scores, const TokenTiles<T, Dim>& q,
                             const TokenTiles<T, Dim>& k) {
  begin_products(scores);
#pragma unroll
  for (int i = 0; i < TokenTiles<T, Dim>::count; ++i) {
    start_product(scores, q.tiles[i], k.tiles[i]);
  }
  commit_products();
}

/// Starts sums += weights v. The weights never leave the registers.
template <class T, int Dim>
__device__ void start_sums(float (&sums)[Dim / 8][4], const Scores& weights,
                           const TokenTiles<T, Dim>& v) {
  Fragment factors[wgmma_steps];
#pragma unroll
  for (int i = 0; i < wgmma_steps; ++i) {
    factors[i] = left_factor_of<T>(weights, i);
  }
  begin_products(sums, factors);
#pragma unroll
  for (int i = 0; i < TokenTiles<T, Dim>::count; ++i) {
    start_product(&sums[i * wgmma_accumulators], factors, v.tiles[i]);
  }
  commit_products();
}

template <class T, int Dim>
__global__ void __launch_bounds__(hopper_bound<warpgroup_threads>)
    hopper_attention(const __grid_constant__ AttentionMaps maps, const Problem<T> whole) {
  if constexpr (has_wgmma) {
    auto& shared = aligned_shared<AttentionShared<T, Dim>>();
    const AttentionBlock<T> block(whole);
    if (threadIdx.x == 0) {
      shared.pipeline.init(warpgroup_threads);
      shared.q_landed.init(1);
      fence_async_proxy();
      shared.q_landed.arrive_expecting(sizeof(shared.q));
      shared.q.fetch(maps.q, block.head, block.first_query, shared.q_landed);
    }
    shared.fetch_keys(maps, block, 0);
    __syncthreads();
    // Even with no keys to see: a block must not exit while a copy to it is under way.
    shared.q_landed.wait(0);

    WarpSums<T, Dim> warp;
#pragma unroll 1
    for (int step = 0; step < block.steps; ++step) {
      shared.fetch_keys(maps, block, step + 1);
      shared.pipeline.await(step);
      Scores scores = {};
      start_scores(scores, shared.q, shared.pipeline.stage(step).k);
      await_products(scores);
      warp.weigh(block.p, scores, block.query, step * flash_tile + block.first_col);
      start_sums(warp.sums, scores, shared.pipeline.stage(step).v);
      await_products(warp.sums);
      shared.pipeline.release(step);
    }
    warp.store(block.p, block.query, block.first_col);
  }
}

/// For heads up to `Dim` wide, with the bits of the kernel that uses mma.sync. Returns false,
/// having launched nothing, if the tensors' alignment, the GPU or the build rules it out.
template <int Dim, class T>
bool try_attend_on_hopper(const Problem<T>& p, cudaStream_t stream) {
  // Each head is a matrix of its own, so that a tile never takes tokens from the next.
  const Matrices q = {p.q, p.heads, p.seq, p.dim};
  const Matrices k = {p.k, p.heads / p.group, p.keys, p.dim};
  const Matrices v = {p.v, p.heads / p.group, p.keys, p.dim};
  if (!q.suit_tma() || !k.suit_tma() || !v.suit_tma() ||
      !is_built_for_hopper(hopper_attention<T, Dim>)) {
    return false;
  }
  launch_with_shared<AttentionShared<T, Dim>>(
      hopper_attention<T, Dim>, p.heads * ceil_div(p.seq, flash_tile), warpgroup_threads, stream,
      AttentionMaps{q.tensor_map(), k.tensor_map(), v.tensor_map()}, p);
  return true;
}

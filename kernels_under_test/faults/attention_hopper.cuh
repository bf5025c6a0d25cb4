// Attention on Hopper, broken on purpose. It is the real kernel with switches, except that threads
// store the queries' tile themselves, as a kernel that rotates or scales them must.
#pragma once

#include <numbers>

#include "../parts/hopper/attention.cuh"

enum class PipelineFlaw : uint8_t {
  none,
  unswizzled_queries,
  no_proxy_fence,
  no_score_wait,
};

template <class T>
__device__ void store_queries(SwizzledTile<T>& tile, const Problem<T>& p, int first_query,
                              PipelineFlaw flaw) {
  constexpr int chunk = 16 / sizeof(T);
  constexpr int row_chunks = swizzled_size / chunk;
  for (int i = static_cast<int>(threadIdx.x); i < swizzled_size * row_chunks;
       i += warpgroup_threads) {
    const int row = i / row_chunks;
    const int col = i % row_chunks * chunk;
    const int place = flaw == PipelineFlaw::unswizzled_queries ? col : col ^ (row % 8 * chunk);
    uint4 values = {};
    if (first_query + row < p.seq && col < p.dim) {
      values = *reinterpret_cast<const uint4*>(p.q + p.at(first_query + row) + col);
    }
    *reinterpret_cast<uint4*>(&tile.values[row][place]) = values;
  }
  if (flaw != PipelineFlaw::no_proxy_fence) {
    fence_async_proxy();
  }
}

template <class T>
__global__ void __launch_bounds__(hopper_bound<warpgroup_threads>)
    pipelined_attention(const __grid_constant__ AttentionMaps maps, const Problem<T> whole,
                        PipelineFlaw flaw) {
  if constexpr (has_wgmma) {
    auto& shared = aligned_shared<AttentionShared<T, swizzled_size>>();
    const AttentionBlock<T> block(whole);
    if (threadIdx.x == 0) {
      shared.pipeline.init(warpgroup_threads);
      fence_async_proxy();
    }
    shared.fetch_keys(maps, block, 0);
    store_queries(shared.q.tiles[0], block.p, block.first_query, flaw);
    __syncthreads();

    WarpSums<T, swizzled_size> warp;
#pragma unroll 1
    for (int step = 0; step < block.steps; ++step) {
      shared.fetch_keys(maps, block, step + 1);
      shared.pipeline.await(step);
      Scores scores = {};
      start_scores(scores, shared.q, shared.pipeline.stage(step).k);
      if (flaw != PipelineFlaw::no_score_wait) {
        await_products(scores);
      }
      warp.weigh(block.p, scores, block.query, step * flash_tile + block.first_col);
      start_sums(warp.sums, scores, shared.pipeline.stage(step).v);
      await_products(warp.sums);
      shared.pipeline.release(step);
    }
    warp.store(block.p, block.query, block.first_col);
  }
}

inline ulpgate::Kernel pipelined(const char* name, PipelineFlaw flaw) {
  const auto launch = [flaw](const ulpgate::Call& call) {
    using T = __nv_bfloat16;
    require_hopper(pipelined_attention<T>);
    const ulpgate::TensorView q = call.input("q");
    const Problem<T> p = {
        .q = q.data<T>(),
        .k = call.input("k").data<T>(),
        .v = call.input("v").data<T>(),
        .keep = nullptr,
        .out = call.output().data<T>(),
        .log_sums = nullptr,
        .heads = q.size(0) * q.size(1),
        .group = 1,
        .seq = static_cast<int>(q.size(2)),
        .keys = static_cast<int>(q.size(2)),
        .dim = static_cast<int>(q.size(3)),
        .causal = call.flag("causal"),
        .lead = 0,
        .scale_log2 = static_cast<float>(call.real("scale") * std::numbers::log2e)};
    const auto map = [&](const T* data) {
      return Matrices{data, p.heads, p.seq, p.dim}.tensor_map();
    };
    launch_with_shared<AttentionShared<T, swizzled_size>>(
        pipelined_attention<T>, p.heads * ceil_div(p.seq, flash_tile), warpgroup_threads,
        call.stream(), AttentionMaps{.q = {}, .k = map(p.k), .v = map(p.v)}, p, flaw);
  };
  return ulpgate::Kernel(name, "attention", launch)
      .dtypes({ULPGATE_BF16})
      .limit("seq", 1, 200)
      .limit("dim", 8, swizzled_size, 8);
}

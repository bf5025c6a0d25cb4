// The tiled product on Hopper, with specialised warps: the block's last warp only fetches, and each
// of the two warpgroups before it only multiplies, for 64 rows. They meet at mbarriers alone.
#pragma once

#include "../product.cuh"
#include "launch.cuh"
#include "wgmma.cuh"

constexpr int product_warpgroups = 2;
constexpr int hopper_product_rows = product_warpgroups * swizzled_size;
constexpr int hopper_product_threads = product_warpgroups * warpgroup_threads + warp_lanes;

template <class T>
struct ProductStage {
  SwizzledTile<T> a[product_warpgroups];
  SwizzledTile<T> weight;
};

/// These take 96 KiB, so two blocks fit on a multiprocessor.
constexpr int product_stages = 4;

template <class T>
using ProductPipeline = Pipeline<ProductStage<T>, product_stages>;

/// A block's part of the product.
struct ProductBlock {
  int row;
  int col;
  int warpgroups;  // those that have any rows
  int steps;

  template <class T>
  __device__ explicit ProductBlock(const Product<T, 1>& p)
      : row(static_cast<int>(blockIdx.x / ceil_div(p.n, swizzled_size)) * hopper_product_rows),
        col(static_cast<int>(blockIdx.x % ceil_div(p.n, swizzled_size)) * swizzled_size),
        warpgroups(min(product_warpgroups, static_cast<int>(ceil_div(p.m - row, swizzled_size)))),
        steps(static_cast<int>(ceil_div(p.k, swizzled_size))) {}

  template <class T>
  static int64_t count(const Product<T, 1>& p) {
    return ceil_div(p.m, hopper_product_rows) * ceil_div(p.n, swizzled_size);
  }
};

template <class T>
__device__ void fetch_stage(ProductStage<T>& stage, const ProductBlock& block, const CUtensorMap& a,
                            const CUtensorMap& weight, int step, Mbarrier& landed) {
  const int term = step * swizzled_size;
  for (int group = 0; group < block.warpgroups; ++group) {
    stage.a[group].fetch(a, 0, block.row + group * swizzled_size, term, landed);
  }
  stage.weight.fetch(weight, 0, block.col, term, landed);
}

template <class T>
__device__ void fetch_factors(ProductPipeline<T>& pipeline, const ProductBlock& block,
                              const CUtensorMap& a, const CUtensorMap& weight) {
  for (int step = 0; step < block.steps; ++step) {
    Mbarrier& landed = pipeline.acquire(step, (block.warpgroups + 1) * sizeof(SwizzledTile<T>));
    fetch_stage(pipeline.stage(step), block, a, weight, step, landed);
  }
}

template <class T>
__device__ void multiply_factors(ProductPipeline<T>& pipeline, int steps, int group,
                                 float (&sums)[wgmma_accumulators][4]) {
#pragma unroll 1
  for (int step = 0; step < steps; ++step) {
    pipeline.await(step);
    begin_products(sums);
    start_product(sums, pipeline.stage(step).a[group], pipeline.stage(step).weight);
    commit_products();
    // This step's products keep the tensor cores busy, so only the stage before it is free.
    await_earlier_products<1>();
    if (step > 0) {
      pipeline.release(step - 1);
    }
  }
  await_products(sums);
}

template <class T, class Store>
__global__ void __launch_bounds__(hopper_bound<hopper_product_threads>)
    hopper_product(const __grid_constant__ CUtensorMap a,
                   const __grid_constant__ CUtensorMap weight, const Product<T, 1> p,
                   const Store store) {
  if constexpr (has_wgmma) {
    auto& pipeline = aligned_shared<ProductPipeline<T>>();
    const ProductBlock block(p);
    if (threadIdx.x == 0) {
      pipeline.init(block.warpgroups * warpgroup_threads);
      fence_async_proxy();
    }
    __syncthreads();

    const int group = own_warpgroup();
    if (group < block.warpgroups) {
      float sums[wgmma_accumulators][4] = {};
      multiply_factors(pipeline, block.steps, group, sums);
      for_each_sum(sums, [&](int row, int col, float sum) {
        p.finish(store, block.row + group * swizzled_size + row, block.col + col, {sum});
      });
    } else if (threadIdx.x == product_warpgroups * warpgroup_threads) {
      fetch_factors(pipeline, block, a, weight);
    }
  }
}

/// As `multiply`, with the same bits. Returns false, having launched nothing, if the type, the
/// factors' alignment, the GPU or the build rules it out.
template <class T, class Store>
bool try_multiply_on_hopper(const Product<T, 1>& p, const Store& store, cudaStream_t stream) {
  if constexpr (sizeof(T) == 2) {
    const Matrices a = {p.a, 1, p.m, p.k};
    const Matrices weight = {p.weights[0], 1, p.n, p.k};
    if (a.suit_tma() && weight.suit_tma() && is_built_for_hopper(hopper_product<T, Store>)) {
      launch_with_shared<ProductPipeline<T>>(hopper_product<T, Store>, ProductBlock::count(p),
                                             hopper_product_threads, stream, a.tensor_map(),
                                             weight.tensor_map(), p, store);
      return true;
    }
  }
  return false;
}

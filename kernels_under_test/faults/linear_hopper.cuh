// linear's pipeline on Hopper, broken on purpose: the real product's two loops, with switches.
// ptxas notices the missing wgmma fence and wait, says so, and puts its own in the machine code.
#pragma once

#include "../parts/hopper/product.cuh"

enum class PipelineFlaw : uint8_t {
  none,
  wrong_swizzle,
  no_tile_wait,
  no_stage_wait,
  no_sum_wait,
  no_wgmma_fence,
  stale_phase,
  early_release,
  too_few_bytes,
  too_many_bytes,
};

template <class T>
__device__ void flawed_fetch(ProductPipeline<T>& pipeline, const ProductBlock& block,
                             const CUtensorMap& a, const CUtensorMap& weight, PipelineFlaw flaw) {
  int tiles = block.warpgroups + 1;
  if (flaw == PipelineFlaw::too_few_bytes) {
    tiles = block.warpgroups;  // forgets the weights
  } else if (flaw == PipelineFlaw::too_many_bytes) {
    tiles = product_warpgroups + 1;  // counts a tile with no rows, which is never fetched
  }
  for (int step = 0; step < block.steps; ++step) {
    // In the first round of the ring there is nothing to wait for.
    const int waits_as = flaw == PipelineFlaw::no_stage_wait ? step % product_stages : step;
    Mbarrier& landed = pipeline.acquire(waits_as, tiles * sizeof(SwizzledTile<T>));
    fetch_stage(pipeline.stage(step), block, a, weight, step, landed);
  }
}

template <class T>
__device__ void flawed_multiply(ProductPipeline<T>& pipeline, int steps, int group,
                                float (&sums)[wgmma_accumulators][4], PipelineFlaw flaw) {
#pragma unroll 1
  for (int step = 0; step < steps; ++step) {
    if (flaw != PipelineFlaw::no_tile_wait) {
      pipeline.await(flaw == PipelineFlaw::stale_phase ? step % product_stages : step);
    }
    if (flaw != PipelineFlaw::no_wgmma_fence) {
      begin_products(sums);
    }
    start_product(sums, pipeline.stage(step).a[group], pipeline.stage(step).weight);
    commit_products();
    await_earlier_products<1>();
    if (const int freed = flaw == PipelineFlaw::early_release ? step : step - 1; freed >= 0) {
      pipeline.release(freed);
    }
  }
  if (flaw != PipelineFlaw::no_sum_wait) {
    await_products(sums);
  }
}

template <class T>
__global__ void __launch_bounds__(hopper_bound<hopper_product_threads>)
    pipelined_linear(const __grid_constant__ CUtensorMap a,
                     const __grid_constant__ CUtensorMap weight, const Product<T, 1> p,
                     const PlainStore<T> store, PipelineFlaw flaw) {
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
      flawed_multiply(pipeline, block.steps, group, sums, flaw);
      for_each_sum(sums, [&](int row, int col, float sum) {
        p.finish(store, block.row + group * swizzled_size + row, block.col + col, {sum});
      });
    } else if (threadIdx.x == product_warpgroups * warpgroup_threads) {
      flawed_fetch(pipeline, block, a, weight, flaw);
    }
  }
}

inline ulpgate::Kernel pipelined(const char* name, PipelineFlaw flaw) {
  const auto launch = [flaw](const ulpgate::Call& call) {
    using T = __nv_bfloat16;
    require_hopper(pipelined_linear<T>);
    const ulpgate::TensorView x = call.input("x");
    const ulpgate::TensorView weight = call.input("weight");
    const Product<T, 1> p = {x.data<T>(), {weight.data<T>()}, x.size(0), weight.size(0), x.size(1)};
    const CUtensorMapSwizzle swizzle = flaw == PipelineFlaw::wrong_swizzle
                                           ? CU_TENSOR_MAP_SWIZZLE_NONE
                                           : CU_TENSOR_MAP_SWIZZLE_128B;
    launch_with_shared<ProductPipeline<T>>(pipelined_linear<T>, ProductBlock::count(p),
                                           hopper_product_threads, call.stream(),
                                           Matrices{p.a, 1, p.m, p.k}.tensor_map(),
                                           Matrices{p.weights[0], 1, p.n, p.k}.tensor_map(swizzle),
                                           p, PlainStore<T>{call.output().data<T>()}, flaw);
  };
  return ulpgate::Kernel(name, "linear", launch).dtypes({ULPGATE_BF16}).limit("k", 8, 1 << 20, 8);
}

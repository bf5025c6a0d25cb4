// out = x weight[g]ᵀ for each group's rows. No tile has rows of two groups.
#pragma once

#include "gathered_product.cuh"

template <class T>
struct Groups {
  const int32_t* ends;
  int count;
  Strided<T> weight;  // the first group's, with a row for each column of the output
  int64_t weight_stride;
  int64_t cols;
  int64_t terms;

  [[nodiscard]] __device__ int start(int group) const { return group == 0 ? 0 : ends[group - 1]; }
  [[nodiscard]] __device__ int tiles(int group) const {
    return static_cast<int>(ceil_div(ends[group] - start(group), gathered_tile));
  }
  [[nodiscard]] __device__ int weight_number(int group) const { return group; }
};

/// The host does not know the groups' sizes, so some blocks find no tile. `G` is Groups, or derives
/// from it.
template <class T, class G>
__global__ void grouped_product(const Strided<T> x, const G groups, T* out) {
  const int64_t across = ceil_div(groups.cols, gathered_tile);
  int64_t tile = blockIdx.x / across;
  int group = 0;
  for (; group < groups.count && tile >= groups.tiles(group); ++group) {
    tile -= groups.tiles(group);
  }
  if (group < groups.count) {
    Strided<T> weight = groups.weight;
    weight.data += groups.weight_number(group) * groups.weight_stride;
    const Extent extent = {groups.start(group) + tile * gathered_tile, groups.ends[group], 0,
                           groups.terms, groups.cols};
    multiply_tile(x, weight, Rounding<T>{out, groups.cols}, extent,
                  blockIdx.x % across * gathered_tile);
  }
}

template <class T>
Groups<T> groups_of(const ulpgate::Call& call) {
  const ulpgate::TensorView weight = call.input("weight");
  return {call.input("ends").data<int32_t>(),
          static_cast<int>(weight.size(0)),
          matrix_of<T>(weight),
          weight.stride(0),
          weight.size(1),
          weight.size(2)};
}

template <class T, class G>
void multiply_groups(const ulpgate::TensorView& x, const G& groups, T* out, cudaStream_t stream) {
  const int64_t tiles =
      (x.size(0) / gathered_tile + groups.count) * ceil_div(groups.cols, gathered_tile);
  grouped_product<<<grid_of(tiles), gathered_warps * warp_lanes, 0, stream>>>(matrix_of<T>(x),
                                                                              groups, out);
}

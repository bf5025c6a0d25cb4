// out = x weight[g]ᵀ for each group's rows, and its gradients.
#include "parts/grouped_linear.cuh"

namespace {

/// An empty group's is a sum of no terms, and is written like any other.
template <class T>
__global__ void weight_gradients(const Strided<T> grad_out, const Strided<T> x,
                                 const Groups<T> groups, T* out) {
  const int64_t across = ceil_div(groups.terms, gathered_tile);
  const int64_t tiles = ceil_div(groups.cols, gathered_tile) * across;
  const auto group = static_cast<int>(blockIdx.x / tiles);
  const int64_t tile = blockIdx.x % tiles;
  const Extent extent = {tile / across * gathered_tile, groups.cols, groups.start(group),
                         groups.ends[group], groups.terms};
  multiply_tile(Transposed<Strided<T>>{grad_out}, Transposed<Strided<T>>{x},
                Rounding<T>{out + group * groups.weight_stride, groups.terms}, extent,
                tile % across * gathered_tile);
}

template <class T>
void launch_as(const ulpgate::Call& call) {
  const Groups<T> groups = groups_of<T>(call);
  multiply_groups(call.input("x"), groups, call.output().data<T>(), call.stream());
  if (!call.has_input("grad_out")) {
    return;
  }
  Groups<T> transposed = groups;
  std::swap(transposed.cols, transposed.terms);
  std::swap(transposed.weight.row_stride, transposed.weight.col_stride);
  multiply_groups(call.input("grad_out"), transposed, call.output("grad_x").data<T>(),
                  call.stream());
  const int64_t tiles =
      groups.count * ceil_div(groups.cols, gathered_tile) * ceil_div(groups.terms, gathered_tile);
  weight_gradients<<<grid_of(tiles), gathered_warps * warp_lanes, 0, call.stream()>>>(
      matrix_of<T>(call.input("grad_out")), matrix_of<T>(call.input("x")), groups,
      call.output("grad_weight").data<T>());
}

void launch(const ulpgate::Call& call) {
  ulpgate::dispatch(call, [&](auto element) { launch_as<decltype(element)>(call); });
  ulpgate::check(cudaGetLastError());
}

}  // namespace

ULPGATE_KERNEL(
    ulpgate::Kernel("grouped_linear_tiled", "grouped_linear", launch).features({"backward"}));

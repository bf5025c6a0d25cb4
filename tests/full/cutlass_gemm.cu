// Drives one of CUTLASS's Hopper GEMMs, which the macros choose. The inputs are small integers, so
// the right answer is exact.
#include <cutlass/cutlass.h>
#include <cutlass/gemm/device/gemm_universal_adapter.h>

#include <cstdio>
#include <cutlass/epilogue/collective/collective_builder.hpp>
#include <cutlass/gemm/collective/collective_builder.hpp>
#include <cutlass/util/packed_stride.hpp>
#include <vector>

using Input = INPUT;
using Output = float;
using Tile = cute::Shape<cute::Int<TILE_M>, cute::_128, cute::Int<128 / sizeof(Input)>>;
using Cluster = cute::Shape<cute::Int<CLUSTER_M>, cute::Int<CLUSTER_N>, cute::_1>;
using Rows = cutlass::layout::RowMajor;
using Columns = cutlass::layout::ColumnMajor;

using Epilogue = cutlass::epilogue::collective::CollectiveBuilder<
    cutlass::arch::Sm90, cutlass::arch::OpClassTensorOp, Tile, Cluster,
    cutlass::epilogue::collective::EpilogueTileAuto, float, float, Output, Rows, 4, Output, Rows, 4,
    cutlass::epilogue::EPILOGUE>::CollectiveOp;
using Mainloop = cutlass::gemm::collective::CollectiveBuilder<
    cutlass::arch::Sm90, cutlass::arch::OpClassTensorOp, Input, Rows, 16 / sizeof(Input), Input,
    Columns, 16 / sizeof(Input), float, Tile, Cluster, cutlass::gemm::collective::StageCount<3>,
    cutlass::gemm::MAINLOOP>::CollectiveOp;
using Kernel = cutlass::gemm::kernel::GemmUniversal<cute::Shape<int, int, int>, Mainloop, Epilogue, SCHEDULER>;
using Gemm = cutlass::gemm::device::GemmUniversalAdapter<Kernel>;

template <class T>
T* small_integers(int count, unsigned seed) {
  T* values = nullptr;
  cudaMallocManaged(&values, count * sizeof(T));
  for (int i = 0; i < count; ++i) {
    seed = seed * 1664525 + 1013904223;
    values[i] = T(static_cast<float>(seed >> 29) - 4);
  }
  return values;
}

int main() {
  const int m = 520, n = 392, k = 688;
  Input* a = small_integers<Input>(m * k, 1);
  Input* b = small_integers<Input>(n * k, 2);
  Output* c = small_integers<Output>(m * n, 3);
  Output* d = small_integers<Output>(m * n, 4);
  const auto stride_c = cutlass::make_cute_packed_stride(Kernel::StrideC{}, {m, n, 1});
  Gemm::Arguments arguments{cutlass::gemm::GemmUniversalMode::kGemm,
                            {m, n, k},
                            {a, cutlass::make_cute_packed_stride(Kernel::StrideA{}, {m, k, 1}), b,
                             cutlass::make_cute_packed_stride(Kernel::StrideB{}, {n, k, 1})},
                            {{2, -1}, c, stride_c, d, stride_c}};
  // So few that each block of a persistent kernel takes several tiles.
  arguments.hw_info.sm_count = 8;
  void* workspace = nullptr;
  cudaMalloc(&workspace, Gemm::get_workspace_size(arguments));
  Gemm gemm;
  if (gemm.run(arguments, workspace) != cutlass::Status::kSuccess || cudaDeviceSynchronize() != cudaSuccess) {
    std::puts("the launch failed");
    return 1;
  }
  const std::vector<float> left(a, a + m * k), right(b, b + n * k);
  int wrong = 0;
  for (int i = 0; i < m * n; ++i) {
    float sum = 0;
    for (int term = 0; term < k; ++term) {
      sum += left[i / n * k + term] * right[i % n * k + term];
    }
    wrong += d[i] != 2 * sum - c[i];
  }
  std::printf("%d wrong of %d\n", wrong, m * n);
  return wrong != 0;
}

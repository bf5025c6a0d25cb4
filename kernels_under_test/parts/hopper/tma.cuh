// TMA, Hopper's copy engine. The host describes a tensor once, in a tensor map. One thread then
// asks for a whole tile by its coordinates, and an mbarrier counts the bytes as they land.
#pragma once

#include <cuda.h>

#include <string>

#include "pipeline.cuh"

/// The rows and columns of a SwizzledTile. A row of 16-bit values fills the swizzle's 128 bytes.
constexpr int swizzled_size = 64;

/// A tile as TMA writes it and wgmma reads it. Rows are not padded. To spread a column over the
/// banks, the 16-byte chunk c of row r lies in place c ^ (r % 8). The hardware takes r from the
/// address, hence the alignment.
template <class T>
struct alignas(1024) SwizzledTile {
  static_assert(sizeof(T) == 2);
  T values[swizzled_size][swizzled_size];

  /// One thread starts the copy from (row, col) of one of the map's matrices. What lies beyond that
  /// matrix becomes zero, and still counts: `landed` always gets the bytes of the whole tile.
  __device__ void fetch(const CUtensorMap& map, int matrix, int row, int col, Mbarrier& landed) {
    asm volatile(
        "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
        " [%0], [%1, {%2, %3, %4}], [%5];"
        :
        : "r"(shared_address(values)), "l"(&map), "r"(col), "r"(row), "r"(matrix),
          "r"(landed.address())
        : "memory");
  }
};

/// The driver's function, found through the runtime so that nothing need link to libcuda.
inline auto find_tensor_map_encoder() {
  constexpr const char* name = "cuTensorMapEncodeTiled";
  void* address = nullptr;
#if CUDART_VERSION >= 12050
  ulpgate::check(cudaGetDriverEntryPointByVersion(name, &address, 12000, cudaEnableDefault));
#else
  ulpgate::check(cudaGetDriverEntryPoint(name, &address, cudaEnableDefault));
#endif
  if (address == nullptr) {
    throw std::runtime_error(std::string("the driver has no ") + name);
  }
  return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(address);
}

/// Row-major matrices of 16-bit values, one after another in global memory.
struct Matrices {
  static constexpr int64_t value_bytes = 2;

  const void* data;
  int64_t count;
  int64_t rows;
  int64_t cols;

  /// Every row must start at a multiple of 16 bytes. Coordinates have 32 bits, and strides 40.
  [[nodiscard]] bool suit_tma() const {
    return is_vector_aligned(data) && cols * value_bytes % 16 == 0 &&
           std::min({count, rows, cols}) > 0 && std::max({count, rows, cols}) <= INT32_MAX / 2 &&
           rows * cols * value_bytes < int64_t{1} << 40;
  }

  /// For SwizzledTile::fetch. A kernel must take it as a `const __grid_constant__` parameter, or
  /// its address would be that of a copy in local memory, which TMA cannot read.
  [[nodiscard]] CUtensorMap tensor_map(
      CUtensorMapSwizzle swizzle = CU_TENSOR_MAP_SWIZZLE_128B) const {
    const auto whole = [](int64_t size) { return static_cast<cuuint64_t>(size); };
    // The innermost dimension comes first, and has no stride.
    const cuuint64_t sizes[] = {whole(cols), whole(rows), whole(count)};
    const cuuint64_t strides[] = {whole(cols * value_bytes), whole(rows * cols * value_bytes)};
    const cuuint32_t box[] = {swizzled_size, swizzled_size, 1};
    const cuuint32_t steps[] = {1, 1, 1};
    CUtensorMap map{};
    const CUresult result = find_tensor_map_encoder()(
        &map, CU_TENSOR_MAP_DATA_TYPE_UINT16, 3, const_cast<void*>(data), sizes, strides, box,
        steps, CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
        CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    if (result != CUDA_SUCCESS) {
      throw std::runtime_error("cuTensorMapEncodeTiled gave error " + std::to_string(result));
    }
    return map;
  }
};

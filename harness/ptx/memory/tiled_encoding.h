// Makes a tensor map as cuTensorMapEncodeTiled does, with its checks.
#pragma once

#include <span>
#include <stdexcept>

#include "harness/ptx/arch.h"
#include "harness/ptx/memory/tensor_map.h"

namespace ulpgate::ptx {

/// The arguments of that function, with its order of dimensions and its numbers for the modes.
struct TiledRequest {
  unsigned type = 0;
  std::uint64_t address = 0;
  std::span<const std::uint64_t> sizes;
  std::span<const std::uint64_t> strides;
  std::span<const std::uint32_t> box;
  std::span<const std::uint32_t> steps;
  unsigned interleave = 0;
  unsigned swizzle = 0;
  unsigned promotion = 0;
  unsigned fill = 0;
};

/// Says which of the driver's rules was broken.
struct BadTensorMap : std::invalid_argument {
  using invalid_argument::invalid_argument;
};

/// Like the driver, a failure leaves the fields before it written.
void encode_tiled(const TiledRequest& request, const Arch& arch, TensorMap::Bytes& target);
void replace_address(TensorMap::Bytes& map, std::uint64_t address);

}  // namespace ulpgate::ptx

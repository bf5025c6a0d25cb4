// The driver's functions that encode tensor maps.
#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <span>
#include <utility>

#include "harness/ptx/memory/tensor_map.h"
#include "harness/sim/driver/call.h"

namespace ulpgate::sim {
namespace {

using ptx::TensorMap;
using Element = TensorMap::Element;

/// In the order of CUtensorMapDataType. Its later types are Blackwell's.
constexpr std::array elements = {Element::u8,      Element::u16,  Element::u32,     Element::s32,
                                 Element::u64,     Element::s64,  Element::f16,     Element::f32,
                                 Element::f64,     Element::bf16, Element::f32_ftz, Element::tf32,
                                 Element::tf32_ftz};

struct TiledRequest {
  unsigned type;
  ptx::Address address;
  std::span<const cuuint64_t> sizes;
  std::span<const cuuint64_t> strides;
  std::span<const cuuint32_t> box;
  std::span<const cuuint32_t> steps;
  unsigned interleave;
  unsigned swizzle;
  unsigned promotion;
  unsigned fill;
};

/// The driver gives only a status, so the rule that was broken becomes a note.
void require_of_map(bool condition, std::string_view rule) {
  if (!condition) {
    throw Failure(cudaErrorInvalidValue, fmt::format("in a tensor map, {}", rule));
  }
}

void require_place_for_map(const Device& gpu, const CUtensorMap* map) {
  if (gpu.options.arch.number < 90) {
    throw Failure(cudaErrorNotSupported, "tensor maps need sm_90 or later");
  }
  require(map != nullptr);
}

void require_aligned(ptx::Address address, unsigned interleave_bytes) {
  require_of_map(address % std::max(16U, interleave_bytes) == 0,
                 "the address must be a multiple of 16, or of 32 with that interleave");
}

void fill_in_modes(TensorMap& map, const TiledRequest& request, const ptx::Arch& arch) {
  const bool is_blackwells =
      request.type >= elements.size() || request.swizzle > CU_TENSOR_MAP_SWIZZLE_128B;
  if (is_blackwells && arch.number >= 100) {
    throw ptx::unsupported("the simulator lacks the packed types and swizzles of sm_100's maps");
  }
  require_of_map(request.type < elements.size(), "the type must be one that the arch has");
  map.element = elements.at(request.type);
  require_of_map(request.interleave <= CU_TENSOR_MAP_INTERLEAVE_32B && !is_blackwells &&
                     request.promotion <= CU_TENSOR_MAP_L2_PROMOTION_L2_256B && request.fill <= 1,
                 "the interleave, swizzle, promotion and fill must be ones that the arch has");
  map.interleave_bytes = request.interleave * 16;
  map.swizzle_bytes = request.swizzle == 0 ? 0 : 16U << request.swizzle;
  map.l2_promotion = request.promotion;
  require_of_map(map.interleave_bytes == 0 || map.rank >= 3, "an interleave needs 3 dimensions");
  require_of_map(map.interleave_bytes != 32 || map.swizzle_bytes == 32,
                 "an interleave of 32 bytes needs a swizzle of 32");
  require_of_map(request.fill == 0 || map.element >= Element::f16,
                 "only a floating-point type can be filled with NaN");
  map.fills_with_nan = request.fill != 0;
}

void fill_in_shape(TensorMap& map, const TiledRequest& request, const ptx::Arch& arch) {
  for (std::size_t axis = 0; axis < request.strides.size(); ++axis) {
    const std::uint64_t stride = request.strides[axis];
    require_of_map(stride % std::max(16U, map.interleave_bytes) == 0 && stride >> 40U == 0,
                   "each stride must be a multiple of 16 bytes, and under 2^40");
    map.strides.at(axis) = stride;
  }
  for (unsigned axis = 0; axis < map.rank; ++axis) {
    require_of_map(request.sizes[axis] <= std::uint64_t{1} << 32U, "no size may be over 2^32");
    map.sizes.at(axis) = request.sizes[axis];
    require_of_map(request.steps[axis] <= 8, "no element stride may be over 8");
    map.steps.at(axis) = request.steps[axis];
  }
  for (unsigned axis = 0; axis < map.rank; ++axis) {
    require_of_map(request.box[axis] <= 256, "no side of the box may be over 256");
    map.box.at(axis) = request.box[axis];
  }
  if (map.interleave_bytes == 0) {
    const unsigned row_bytes = map.box[0] * map.element_bytes();
    require_of_map(row_bytes % 16 == 0, "a row of the box must be a multiple of 16 bytes");
    require_of_map(map.swizzle_bytes == 0 || row_bytes <= map.swizzle_bytes,
                   "a row of the box must be no longer than the swizzle");
  }
  // An H100 takes a box of 128 KiB, and refuses one of 256 KiB.
  require_of_map(std::cmp_less_equal(map.nominal_box_bytes(),
                                     arch.max_shared_bytes + ptx::reserved_shared_bytes),
                 "the box must fit in shared memory");
}

/// The checks come in the driver's order. Like it, a failure leaves the fields before it written.
void encode(CUtensorMap* target, const TiledRequest& request, const ptx::Arch& arch) {
  require_aligned(request.address, request.interleave == CU_TENSOR_MAP_INTERLEAVE_32B ? 32 : 0);
  require_of_map(std::ranges::count(request.sizes, 0) + std::ranges::count(request.box, 0) +
                         std::ranges::count(request.steps, 0) ==
                     0,
                 "no size, side of the box or element stride may be 0");
  TensorMap map{.address = request.address, .rank = static_cast<unsigned>(request.sizes.size())};
  const auto write = [&](std::size_t bytes) {
    TensorMap::Bytes packed = map.pack();
    std::ranges::fill(std::span(packed).subspan(bytes), std::byte{0});
    std::memcpy(target, packed.data(), packed.size());
  };
  try {
    fill_in_modes(map, request, arch);
    fill_in_shape(map, request, arch);
  } catch (const Failure&) {
    write(TensorMap::bytes_of_fields);
    throw;
  }
  write(sizeof *target);
}

}  // namespace

extern "C" {

CUresult cuTensorMapEncodeTiled(CUtensorMap* map, CUtensorMapDataType type, cuuint32_t rank,
                                void* address, const cuuint64_t* sizes, const cuuint64_t* strides,
                                const cuuint32_t* box, const cuuint32_t* steps,
                                CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
  return driver_call_without_context([&](const Device& gpu) {
    require_place_for_map(gpu, map);
    require_of_map(rank >= 1 && rank <= TensorMap::max_rank, "the rank must be from 1 to 5");
    require(sizes != nullptr && box != nullptr && steps != nullptr &&
            (strides != nullptr || rank == 1));
    encode(map,
           {type, address_of(address), std::span(sizes, rank), std::span(strides, rank - 1),
            std::span(box, rank), std::span(steps, rank), interleave, swizzle, promotion, fill},
           gpu.options.arch);
  });
}

CUresult cuTensorMapReplaceAddress(CUtensorMap* map, void* address) {
  return driver_call_without_context([&](const Device& gpu) {
    require_place_for_map(gpu, map);
    TensorMap::Bytes bytes;
    std::memcpy(bytes.data(), map, bytes.size());
    TensorMap changed = TensorMap::unpack(bytes);
    changed.address = address_of(address);
    require_aligned(changed.address, changed.interleave_bytes);
    bytes = changed.pack();
    std::memcpy(map, bytes.data(), bytes.size());
  });
}

}  // extern "C"
}  // namespace ulpgate::sim

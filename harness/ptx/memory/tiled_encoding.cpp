#include "harness/ptx/memory/tiled_encoding.h"

#include <algorithm>
#include <string>
#include <utility>

#include "harness/ptx/fault.h"

namespace ulpgate::ptx {
namespace {

using Element = TensorMap::Element;

/// In the order of CUtensorMapDataType. Its later types are Blackwell's.
constexpr std::array tiled_elements = {
    Element::u8,      Element::u16,  Element::u32,     Element::s32, Element::u64,
    Element::s64,     Element::f16,  Element::f32,     Element::f64, Element::bf16,
    Element::f32_ftz, Element::tf32, Element::tf32_ftz};

// The last of each kind of mode, as the driver numbers them.
constexpr unsigned interleave_32 = 2;
constexpr unsigned swizzle_128 = 3;
constexpr unsigned promotion_256 = 3;

void require_of_map(bool condition, const std::string& rule) {
  if (!condition) {
    throw BadTensorMap("in a tensor map, " + rule);
  }
}

void require_aligned(std::uint64_t address, unsigned interleave_bytes) {
  require_of_map(address % std::max(16U, interleave_bytes) == 0,
                 "the address must be a multiple of 16, or of 32 with that interleave");
}

void fill_in_modes(TensorMap& map, const TiledRequest& request, const Arch& arch) {
  const bool is_blackwells = request.type >= tiled_elements.size() || request.swizzle > swizzle_128;
  if (is_blackwells && arch.number >= 100) {
    throw unsupported("the simulator lacks the packed types and swizzles of sm_100's maps");
  }
  require_of_map(request.type < tiled_elements.size(), "the type must be one that the arch has");
  map.element = tiled_elements.at(request.type);
  require_of_map(request.interleave <= interleave_32 && !is_blackwells &&
                     request.promotion <= promotion_256 && request.fill <= 1,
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

void fill_in_shape(TensorMap& map, const TiledRequest& request, const Arch& arch) {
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
  require_of_map(
      std::cmp_less_equal(map.nominal_box_bytes(), arch.max_shared_bytes + reserved_shared_bytes),
      "the box must fit in shared memory");
}

}  // namespace

// The checks come in the driver's order.
void encode_tiled(const TiledRequest& request, const Arch& arch, TensorMap::Bytes& target) {
  const std::size_t rank = request.sizes.size();
  require_of_map(rank >= 1 && rank <= TensorMap::max_rank, "the rank must be from 1 to 5");
  require_of_map(request.box.size() == rank && request.steps.size() == rank &&
                     request.strides.size() == rank - 1,
                 "the box and the element strides must have the tensor's rank");
  require_aligned(request.address, request.interleave == interleave_32 ? 32 : 0);
  const auto has_zero = [](const auto& values) { return std::ranges::count(values, 0U) > 0; };
  require_of_map(!has_zero(request.sizes) && !has_zero(request.box) && !has_zero(request.steps),
                 "no size, side of the box or element stride may be 0");
  TensorMap map{.address = request.address, .rank = static_cast<unsigned>(rank)};
  try {
    fill_in_modes(map, request, arch);
    fill_in_shape(map, request, arch);
  } catch (const BadTensorMap&) {
    target = map.pack();
    std::ranges::fill(std::span(target).subspan(TensorMap::bytes_of_fields), std::byte{0});
    throw;
  }
  target = map.pack();
}

void replace_address(TensorMap::Bytes& map, std::uint64_t address) {
  TensorMap changed = TensorMap::unpack(map);
  require_aligned(address, changed.interleave_bytes);
  changed.address = address;
  map = changed.pack();
}

}  // namespace ulpgate::ptx

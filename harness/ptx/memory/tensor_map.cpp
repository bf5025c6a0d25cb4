// NVIDIA does not document the layout. It was read from the maps that an H100's driver encoded.
#include "harness/ptx/memory/tensor_map.h"

#include <algorithm>
#include <bit>

namespace ulpgate::ptx {
namespace {

/// Some bits of the 128 bytes. None crosses a multiple of 64.
struct Field {
  unsigned first;
  unsigned width;

  /// In an array of such fields.
  [[nodiscard]] constexpr Field at(unsigned index) const { return {first + index * width, width}; }
  [[nodiscard]] constexpr std::uint64_t mask() const { return ~std::uint64_t{0} >> (64 - width); }
};

constexpr Field address_field{0, 64};
constexpr Field rank_field{68, 3};
constexpr Field element_field{71, 4};
constexpr Field interleave_field{75, 2};
constexpr Field swizzle_field{77, 2};
constexpr Field nan_field{79, 1};
constexpr Field tf32_field{80, 1};
constexpr Field promotion_field{81, 2};
// A stride is kept in units of 16 bytes. No capture has one of 2^36 bytes or more, so the place of
// the high bits is assumed: it is the gap after the low ones.
constexpr unsigned stride_unit = 16;
constexpr Field stride_low_fields{96, 32};
constexpr Field stride_high_fields{224, 4};
// Each of these holds one less than its value, as the rank's does.
constexpr Field size_fields{256, 32};
constexpr Field step_fields{416, 3};
constexpr Field box_fields{440, 8};
// These two follow from the others.
constexpr Field box_bytes_field{512, 32};
constexpr Field pattern_bytes_field{576, 32};

using Words = std::array<std::uint64_t, sizeof(TensorMap::Bytes) / 8>;

void put(Words& words, Field field, std::uint64_t value) {
  words.at(field.first / 64) |= (value & field.mask()) << field.first % 64;
}

std::uint64_t get(const Words& words, Field field) {
  return words.at(field.first / 64) >> field.first % 64 & field.mask();
}

/// 0 for no bytes, 1 for `least` bytes, and one more for each doubling.
unsigned mode_of(unsigned bytes, unsigned least) {
  return static_cast<unsigned>(std::bit_width(bytes / least));
}

unsigned bytes_of_mode(std::uint64_t mode, unsigned least) {
  return mode == 0 ? 0 : least << (mode - 1);
}

TensorMap::Element element_in(const Words& words) {
  using enum TensorMap::Element;
  const auto stored = static_cast<TensorMap::Element>(
      std::min(get(words, element_field), static_cast<std::uint64_t>(bf16)));
  if (get(words, tf32_field) != 0 && (stored == f32 || stored == f32_ftz)) {
    return stored == f32 ? tf32 : tf32_ftz;
  }
  return stored;
}

}  // namespace

unsigned TensorMap::element_bytes() const {
  using enum Element;
  switch (element) {
    case u8:
      return 1;
    case u16:
    case f16:
    case bf16:
      return 2;
    case u64:
    case s64:
    case f64:
      return 8;
    default:
      return 4;
  }
}

std::uint64_t TensorMap::nominal_box_bytes() const {
  std::uint64_t bytes = element_bytes();
  for (unsigned axis = 0; axis < std::min(rank, max_rank); ++axis) {
    bytes *= box.at(axis) / std::max(steps.at(axis), 1U);
  }
  return bytes;
}

TensorMap::Bytes TensorMap::pack() const {
  using enum Element;
  const bool is_tf32 = element == tf32 || element == tf32_ftz;
  const Element unrounded = element == tf32 ? f32 : f32_ftz;
  Words words{};
  put(words, address_field, address);
  put(words, rank_field, rank - 1);
  put(words, element_field, static_cast<unsigned>(is_tf32 ? unrounded : element));
  put(words, tf32_field, is_tf32 ? 1 : 0);
  put(words, interleave_field, mode_of(interleave_bytes, 16));
  put(words, swizzle_field, mode_of(swizzle_bytes, 32));
  put(words, nan_field, fills_with_nan ? 1 : 0);
  put(words, promotion_field, l2_promotion);
  for (unsigned axis = 0; axis < strides.size(); ++axis) {
    const std::uint64_t units = strides.at(axis) / stride_unit;
    put(words, stride_low_fields.at(axis), units);
    put(words, stride_high_fields.at(axis), units >> stride_low_fields.width);
  }
  for (unsigned axis = 0; axis < max_rank; ++axis) {
    put(words, size_fields.at(axis), sizes.at(axis) - 1);
    put(words, step_fields.at(axis), steps.at(axis) - 1);
    put(words, box_fields.at(axis), box.at(axis) - 1);
  }
  put(words, box_bytes_field, nominal_box_bytes());
  put(words, pattern_bytes_field, swizzle_bytes == 0 ? 16 : 8 * swizzle_bytes);
  return std::bit_cast<Bytes>(words);
}

TensorMap TensorMap::unpack(const Bytes& bytes) {
  const auto words = std::bit_cast<Words>(bytes);
  TensorMap map;
  map.address = get(words, address_field);
  map.rank = std::min(static_cast<unsigned>(get(words, rank_field)) + 1, max_rank);
  map.element = element_in(words);
  map.interleave_bytes = std::min(bytes_of_mode(get(words, interleave_field), 16), 32U);
  map.swizzle_bytes = bytes_of_mode(get(words, swizzle_field), 32);
  map.fills_with_nan = get(words, nan_field) != 0;
  map.l2_promotion = static_cast<unsigned>(get(words, promotion_field));
  for (unsigned axis = 0; axis < map.strides.size(); ++axis) {
    const std::uint64_t high = get(words, stride_high_fields.at(axis)) << stride_low_fields.width;
    map.strides.at(axis) = (high | get(words, stride_low_fields.at(axis))) * stride_unit;
  }
  for (unsigned axis = 0; axis < max_rank; ++axis) {
    map.sizes.at(axis) = get(words, size_fields.at(axis)) + 1;
    map.steps.at(axis) = static_cast<std::uint32_t>(get(words, step_fields.at(axis))) + 1;
    map.box.at(axis) = static_cast<std::uint32_t>(get(words, box_fields.at(axis))) + 1;
  }
  return map;
}

}  // namespace ulpgate::ptx

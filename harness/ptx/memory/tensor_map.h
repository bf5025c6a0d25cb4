// A tensor map: how the tensor copy engine (TMA) sees a tensor in global memory, and its 128 bytes.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace ulpgate::ptx {

struct TensorMap {
  static constexpr unsigned max_rank = 5;
  using Bytes = std::array<std::byte, 128>;
  /// The bytes after these hold only what follows from them.
  static constexpr std::size_t bytes_of_fields = 64;

  /// In the order of `tensormap.replace.elemtype`.
  enum class Element : std::uint8_t {
    u8,
    u16,
    u32,
    s32,
    u64,
    s64,
    f16,
    f32,
    f32_ftz,
    f64,
    bf16,
    tf32,
    tf32_ftz,
  };

  std::uint64_t address = 0;
  unsigned rank = 1;
  Element element = Element::u8;
  // By dimension, the innermost first, in elements.
  std::array<std::uint64_t, max_rank> sizes = {1, 1, 1, 1, 1};
  std::array<std::uint32_t, max_rank> box = {1, 1, 1, 1, 1};
  std::array<std::uint32_t, max_rank> steps = {1, 1, 1, 1, 1};
  /// In bytes, for the dimensions after the first.
  std::array<std::uint64_t, max_rank - 1> strides{};
  unsigned interleave_bytes = 0;  ///< 0, 16 or 32
  unsigned swizzle_bytes = 0;     ///< 0, 32, 64 or 128
  unsigned l2_promotion = 0;      ///< as the driver numbers it
  bool fills_with_nan = false;

  [[nodiscard]] unsigned element_bytes() const;
  /// The size of the box as the driver reckons it, with each side divided by its step and rounded
  /// down. With steps, a copy may move more.
  [[nodiscard]] std::uint64_t nominal_box_bytes() const;
  /// The bytes that an H100's driver gives.
  [[nodiscard]] Bytes pack() const;
  /// Any bytes give a map, so that a kernel can build one from zeros, a field at a time.
  static TensorMap unpack(const Bytes& bytes);
};

}  // namespace ulpgate::ptx

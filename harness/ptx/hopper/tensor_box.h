// The box of a tensor that one tensor copy moves: where its bytes lie on either side.
#pragma once

#include "harness/ptx/hopper/transfers.h"
#include "harness/ptx/memory/tensor_map.h"

namespace ulpgate::ptx {

/// Where a byte of shared memory lies under a swizzle of `width` bytes, or 0 for none: bits 7 and
/// up of its address choose among the 16-byte pieces of a row.
constexpr std::uint32_t swizzled(std::uint32_t offset, unsigned width, unsigned base = 0) {
  return width == 0 ? offset : offset ^ (((offset >> 7U) - base) & (width / 16 - 1)) << 4U;
}

class TensorBox {
 public:
  using Corner = std::array<std::int32_t, TensorMap::max_rank>;

  /// Faults on a map or a corner that the copy engine would not take.
  TensorBox(const Starter& starter, const TensorMap& map, const Corner& corner, bool is_store);

  /// From its first byte in shared memory to its last.
  [[nodiscard]] std::uint64_t shared_bytes() const { return rows_ * pitch(); }
  [[nodiscard]] Pieces pieces(Address offset) const;
  /// What a store writes. Faults if that is out of bounds.
  [[nodiscard]] std::vector<PendingStore::Run> stored_runs(const Starter& starter) const;
  /// Its elements, with the fill beyond the tensor's bounds.
  [[nodiscard]] Payload load(const Starter& starter) const;
  /// Has the payload combine with the tensor. Faults if the type has no such operation.
  void set_reduction(const Starter& starter, std::string_view operation, Payload& payload) const;

 private:
  /// The parts that lie within the tensor.
  [[nodiscard]] std::vector<PendingStore::Run> runs() const;
  /// A row that is narrower than the swizzle is padded to it.
  [[nodiscard]] std::uint64_t pitch() const {
    return std::max<std::uint64_t>(row_bytes_, map_.swizzle_bytes);
  }

  TensorMap map_;
  Corner corner_;
  std::array<std::uint32_t, TensorMap::max_rank> extents_{};
  std::uint32_t row_bytes_;
  std::uint64_t rows_ = 1;
};

}  // namespace ulpgate::ptx

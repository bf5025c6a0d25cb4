// Where a factor of wgmma lies in shared memory. It has lines, the rows of A or the columns of B,
// and each line has 32 bytes of terms.
#pragma once

#include "harness/ptx/hopper/tensor_box.h"

namespace ulpgate::ptx {

class MatrixDescriptor {
 public:
  MatrixDescriptor(std::uint64_t bits, bool is_transposed)
      : is_unset_(bits == UINT64_MAX),
        is_transposed_(is_transposed),
        start_(field(bits, 0)),
        leading_(field(bits, 16)),
        stride_(field(bits, 32)),
        base_(bits >> 49U & 7U),
        swizzle_(bits >> 62U == 0 ? 0 : 256U >> (bits >> 62U)) {}

  /// As a register that nothing has written.
  [[nodiscard]] bool is_unset() const { return is_unset_; }
  [[nodiscard]] bool is_transposed() const { return is_transposed_; }
  [[nodiscard]] std::uint32_t start() const { return swizzled(start_, swizzle_, base_); }

  [[nodiscard]] Pieces pieces_of(unsigned first_line, unsigned lines) const {
    Pieces pieces;
    is_transposed_ ? find_transposed(first_line, lines, pieces)
                   : find_lines(first_line, lines, pieces);
    return pieces;
  }

 private:
  /// Two pieces for each line, one after the other.
  void find_lines(unsigned first, unsigned count, Pieces& pieces) const {
    pieces.offsets.resize(std::size_t{2} * count);
    const unsigned pitch = std::max(swizzle_, 16U);
    const unsigned second = swizzle_ == 0 ? leading_ : 16;
    for (std::size_t i = 0; i < count; ++i) {
      const unsigned line = first + i;
      const std::uint32_t offset = start_ + line % 8 * pitch + line / 8 * stride_;
      pieces.offsets[2 * i] = swizzled(offset, swizzle_, base_);
      pieces.offsets[2 * i + 1] = swizzled(offset + second, swizzle_, base_);
    }
  }

  /// For a transposed factor, of 16-bit terms. A piece is one term of eight lines: first all the
  /// terms of the first eight.
  void find_transposed(unsigned first, unsigned count, Pieces& pieces) const {
    pieces.offsets.resize(std::size_t{2} * count);
    for (unsigned i = 0; i < 2 * count; ++i) {
      const unsigned term = i % 16;
      const unsigned eight = first / 8 + i / 16;
      const std::uint32_t offset = swizzle_ == 0
                                       ? eight * stride_ + term / 8 * leading_ + term % 8 * 16
                                       : 16 * eight % swizzle_ + 16 * eight / swizzle_ * leading_ +
                                             term % 8 * swizzle_ + term / 8 * stride_;
      pieces.offsets[i] = swizzled(start_ + offset, swizzle_, base_);
    }
  }

  static std::uint32_t field(std::uint64_t bits, unsigned place) {
    return static_cast<std::uint32_t>(bits >> place & 0x3fffU) << 4U;
  }

  bool is_unset_;
  bool is_transposed_;
  // In bytes.
  std::uint32_t start_;
  std::uint32_t leading_;
  std::uint32_t stride_;
  unsigned base_;
  unsigned swizzle_;
};

}  // namespace ulpgate::ptx

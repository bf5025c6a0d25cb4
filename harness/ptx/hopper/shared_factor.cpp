#include "harness/ptx/hopper/shared_factor.h"

#include <algorithm>
#include <cstring>

#include "harness/ptx/instructions/access.h"
#include "harness/ptx/sanitize/taint.h"

namespace ulpgate::ptx {
namespace {

void transpose_eights(std::vector<std::byte>& bytes) {
  using Eight = std::array<std::uint16_t, 128>;
  for (std::size_t start = 0; start < bytes.size(); start += sizeof(Eight)) {
    Eight terms;
    Eight lines;
    std::memcpy(&terms, &bytes[start], sizeof terms);
    for (std::size_t term = 0; term < 16; ++term) {
      for (std::size_t line = 0; line < 8; ++line) {
        lines[16 * line + term] = terms[8 * term + line];
      }
    }
    std::memcpy(&bytes[start], &lines, sizeof lines);
  }
}

Pieces checked_pieces(const Starter& starter, const MatrixDescriptor& descriptor, unsigned first,
                      unsigned lines) {
  if (descriptor.is_unset()) {
    starter.fault(Fault::Kind::illegal_instruction, "a wgmma's descriptor is uninitialised");
  }
  Pieces pieces = descriptor.pieces_of(first, lines);
  Address last = std::ranges::max(pieces.offsets);
  check_shared(starter, last, pieces.bytes, pieces.bytes, /*writes=*/false);
  return pieces;
}

SharedFactor by_lines(const Starter& starter, const MatrixDescriptor& descriptor,
                      const Pieces& pieces) {
  SharedFactor factor;
  factor.is_tainted = read_shared(starter, pieces, factor.payload);
  if (descriptor.is_transposed()) {
    transpose_eights(factor.payload.bytes);
    if (factor.is_tainted) {
      transpose_eights(factor.payload.taint);
    }
  }
  return factor;
}

/// A product always has 64 rows, so that of a shorter tile reads on into other stages, and its
/// kernel drops those sums. Such rows are told by this: a copy brought the first row, and no copy
/// on the same mbarrier brought them.
bool may_be_padding(const Block& block, const MatrixDescriptor& descriptor, std::uint32_t offset) {
  const auto home = block.async_races->copy_that_wrote(block.shared_start + descriptor.start());
  return home && home != block.async_races->copy_that_wrote(block.shared_start + offset);
}

}  // namespace

SharedFactor read_columns(const Starter& starter, const AsyncTouch& touch,
                          const MatrixDescriptor& descriptor, unsigned columns) {
  const Pieces pieces = checked_pieces(starter, descriptor, 0, columns);
  watch_pieces(starter, *starter.warp.block, pieces, touch, {.warps = warpgroup_warps});
  return by_lines(starter, descriptor, pieces);
}

SharedFactor read_rows(const Starter& starter, const AsyncTouch& touch,
                       const MatrixDescriptor& descriptor, unsigned first_row) {
  constexpr std::size_t eight_pieces = 16;
  const Block& block = *starter.warp.block;
  const Pieces pieces = checked_pieces(starter, descriptor, first_row, tile_rows);
  if (block.async_races == nullptr || !may_be_padding(block, descriptor, pieces.offsets.back())) {
    watch_pieces(starter, block, pieces, touch, {});
    return by_lines(starter, descriptor, pieces);
  }
  // A race for padding is no finding, but taints what is computed from it.
  std::vector<std::size_t> racing;
  for (std::size_t first = 0; first < pieces.offsets.size(); first += eight_pieces) {
    const auto start = pieces.offsets.begin() + static_cast<std::ptrdiff_t>(first);
    const Pieces eight{{start, start + eight_pieces}};
    if (!may_be_padding(block, descriptor, eight.offsets.front())) {
      watch_pieces(starter, block, eight, touch, {});
    } else if (block.async_races->start_operation(touch, {.is_noted = false}, block.shared_start,
                                                  eight.offsets, eight.bytes)) {
      racing.push_back(first);
      note_taint(starter.warp, starter.step, starter.lane,
                 "a tile that is read before its wait or fence");
    }
  }
  SharedFactor factor = by_lines(starter, descriptor, pieces);
  for (const std::size_t first : racing) {
    std::fill_n(&factor.payload.taint[first * pieces.bytes], eight_pieces * pieces.bytes, unset);
    factor.is_tainted = true;
  }
  return factor;
}

std::vector<std::byte> shadow_of(const SharedFactor& factor) {
  std::vector<std::byte> bytes = factor.payload.bytes;
  toggle(bytes.data(), factor.payload.taint.data(), bytes.size());
  return bytes;
}

}  // namespace ulpgate::ptx

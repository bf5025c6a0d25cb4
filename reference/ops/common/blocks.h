// Matrices that are cut into blocks, each with a scale. An extent of -1 is the whole dimension, and
// the last block may be partial.
#pragma once

#include "reference/op.h"

namespace ulpgate {

inline Index extent_in(Index extent, Index size) {
  return extent < 0 ? size : std::min(extent, size);
}

inline Index blocks_in(Index extent, Index size) {
  return (size - 1) / extent_in(extent, size) + 1;
}

/// The scale of each element of these `rows`, which have `cols` each.
Array spread(const Array& scales, IntegerPair block, const Array& rows, Index cols);

/// As when packed fp4 is read in the other order.
Array with_pairs_swapped(const Array& values);

}  // namespace ulpgate

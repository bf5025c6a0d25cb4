// fp64 matrix products, through OpenBLAS. Their last bits differ between machines.
#pragma once

#include "reference/numbers/array.h"

namespace ulpgate {

/// Which way the terms of each sum lie in a product's second factor.
enum class Terms : std::uint8_t {
  along_rows,    ///< a bᵀ
  down_columns,  ///< a b
};

Array product(const Array& a, const Array& b, Terms terms = Terms::along_rows);

/// The same over the terms [first, first + count) alone.
Array product(const Array& a, const Array& b, Terms terms, Index first, Index count);

/// Keeps OpenBLAS on the calling thread, since callers spread whole blocks over the cores, and
/// tries it on integer matrices: some releases choose a broken kernel on processors that are
/// newer than they are. Returns whether the answers were right.
bool prepare_blas();

}  // namespace ulpgate

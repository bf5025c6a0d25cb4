// fp64 matrix products. Their last bits differ between machines.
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

/// For each sum of a bᵀ, the most that its accumulator loses of terms that are near its last place.
Array absorbed_terms(const Array& a, const Array& b, const Array& half_ulps);

/// Each row of `a` holds `count` vectors. That row of the result has the product of each pair.
Array grams(const Array& a, Index count);

/// Keeps OpenBLAS on the calling thread, and tries it on integer matrices: some releases choose a
/// broken kernel on processors that are newer than they are. Returns whether the answers were
/// right.
bool prepare_blas();

}  // namespace ulpgate

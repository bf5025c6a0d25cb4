// fp64 matrix products, through OpenBLAS. Their last bits differ between machines.
#pragma once

#include "reference/array.h"

namespace ulpgate {

/// a bᵀ: element (i, j) is the dot product of row i of `a` and row j of `b`.
Array product(const Array& a, const Array& b);

/// The same over the columns [first, first + count) alone.
Array product(const Array& a, const Array& b, Index first, Index count);

/// Keeps OpenBLAS on the calling thread, since callers spread whole blocks over the cores, and
/// tries it on integer matrices: some releases choose a broken kernel on processors that are
/// newer than they are. Returns whether the answers were right.
bool prepare_blas();

}  // namespace ulpgate

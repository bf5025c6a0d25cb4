// The measures of a whole tensor that people use on hidden states.
#pragma once

#include "harness/tensor/stored_tensor.h"

namespace ulpgate {

/// Over the places where both sides are finite.
struct Closeness {
  double relative_error = 0;  ///< |actual - expected| / |expected|, in the L2 norm
  double cosine = 1;          ///< NaN if just one side is all zeros
};

/// Both are of floating point, and their shapes are equal.
Closeness closeness_of(const StoredTensor& expected, const StoredTensor& actual);

/// False if it has no element.
bool is_all_nan(const StoredTensor& tensor);

}  // namespace ulpgate

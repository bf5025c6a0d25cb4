// Quantised codes as files and kernels hold them: fp4 two in a byte, and either kind in uint8.
#pragma once

#include "harness/tensor/stored_tensor.h"

namespace ulpgate {

/// The bytes of an e2m1 tensor with an even number of columns, of which the first of each pair is
/// the low half. Any other tensor stays as it is.
Tensor packed(const Tensor& codes);
Tensor unpacked(const Tensor& bytes);

/// The codes that `view` holds, if it is of their dtype, or is uint8 where they are `expected`.
std::optional<Tensor> codes_in(const StoredTensor& view, Format expected);

/// A copy of integers or booleans in another such format. What that cannot hold is clamped.
Tensor as_integers(const StoredTensor& view, Format format);

}  // namespace ulpgate

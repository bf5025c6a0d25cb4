// One of an op's tensors from a user's file, in the shape and dtype that the op has it in.
#pragma once

#include "harness/base/error.h"
#include "harness/tensor/tensor_file.h"
#include "reference/op.h"

namespace ulpgate {

Error error_in(const TensorFile& file, const std::string& message);

/// Extra leading dimensions are folded into the first. Sizes that are new go into `sizes`, and
/// those that are known must agree. An input that broadcasts comes after those that give its sizes.
Tensor conformed(const TensorFile& file, const Op& op, const Input& input, Sizes& sizes);

}  // namespace ulpgate

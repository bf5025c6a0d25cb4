// One tensor against another, element by element.
#pragma once

#include "harness/tensor/stored_tensor.h"
#include "harness/verdict/judgement.h"

namespace ulpgate {

struct TensorComparison {
  Index elements = 0;
  Index unequal = 0;
  Index mismatches = 0;  ///< elements that break the rule
  Index non_finite = 0;  ///< NaNs and infinities that do not match
  double max_ulp = 0;
  bool dtypes_clash = false;
  std::vector<WrongElement> worst;

  [[nodiscard]] bool passes() const { return mismatches == 0 && !dtypes_clash; }
};

/// The shapes are equal. With `ulp`, the expected values are first rounded once to the actual
/// dtype; without it, values and dtypes must be equal. Integers and booleans must always be.
/// It works on a few thousand elements at a time, and copies no more.
TensorComparison compare_tensors(const StoredTensor& expected, const StoredTensor& actual,
                                 std::optional<double> ulp);

/// For two tensors of floating point on one backend: whether they pass as `compare_tensors` has it,
/// with an element that is no NaN.
bool are_close_in_place(const Tensor& expected, const Tensor& actual, std::optional<double> ulp);

/// An element of any supported dtype. A long double holds every 64-bit integer.
long double value_at(const StoredTensor& tensor, Index flat);

}  // namespace ulpgate

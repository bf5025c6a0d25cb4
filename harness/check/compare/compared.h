// What a comparison of two sets of tensors finds.
#pragma once

#include "harness/check/result.h"
#include "harness/verdict/rules/closeness.h"
#include "harness/verdict/rules/compare.h"

namespace ulpgate {

/// One name on the two sides: a tensor, or a value such as a number or a string.
struct Compared {
  std::string name;
  bool is_tensor = true;
  Verdict verdict = Verdict::pass;
  /// Why it does not pass, unless `comparison` tells that.
  std::string reason{};
  /// It is equal, but would be so whatever had computed it: it is empty, or NaN.
  bool shows_nothing = false;

  Shape shape{};
  std::string expected_dtype{};  ///< empty if that side lacks the tensor
  std::string actual_dtype{};
  TensorComparison comparison{};
  std::optional<Closeness> closeness{};
  /// Each side against the budget, the expected one first; or neither.
  std::vector<CaseResult> judged{};
};

/// Their dtypes are supported, and their shapes are equal.
Compared compared_tensors(const StoredTensor& expected, const StoredTensor& actual,
                          std::optional<double> ulp);

/// Two values, as their texts. Real numbers may be `ulp` apart: in fp32 if both are of fp32, as the
/// result of `loss.item()` is.
Compared compared_values(const std::string& expected, const std::string& actual,
                         std::optional<double> ulp);

std::optional<double> number_in(std::string_view text);

struct ComparedFiles {
  std::optional<double> ulp;
  std::vector<Compared> items{};
  /// Otherwise some are in the natural order of their names: layer2 before layer10.
  bool is_in_order_of_saving = true;
  std::vector<Omission> ignored{};
  std::vector<std::string> notes{};

  [[nodiscard]] Coverage coverage() const;
  [[nodiscard]] Verdict verdict() const { return verdict_of(coverage()); }
};

}  // namespace ulpgate

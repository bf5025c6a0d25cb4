// Two files of tensors, or two folders of such files, by tensor name.
#pragma once

#include <algorithm>

#include "harness/check/names.h"
#include "harness/check/result.h"
#include "harness/verdict/compare.h"

namespace ulpgate {

struct CompareRequest {
  Path expected;
  Path actual;
  std::optional<double> ulp;
  std::optional<Format> raw;
  // With an op's inputs, from here or from the files themselves, outputs that differ are judged.
  Path inputs;
  const Op* op = nullptr;
  Settings settings;
};

struct ComparedTensor {
  std::string name;
  Shape shape;
  std::string expected_dtype;  ///< empty if that side lacks the tensor
  std::string actual_dtype;
  TensorComparison comparison{};
  /// Each side against the budget, the expected one first; or neither.
  std::vector<CaseResult> judged{};

  [[nodiscard]] bool is_on_both_sides() const {
    return !expected_dtype.empty() && !actual_dtype.empty();
  }
  [[nodiscard]] bool passes() const { return is_on_both_sides() && comparison.passes(); }
};

struct ComparedFiles {
  std::optional<double> ulp;
  std::vector<ComparedTensor> tensors;  ///< in natural order: layer2 before layer10
  std::vector<std::string> notes;

  [[nodiscard]] Verdict verdict() const {
    return std::ranges::all_of(tensors, &ComparedTensor::passes) ? Verdict::pass : Verdict::fail;
  }
};

/// Shapes that differ, and having nothing to compare, are Errors.
ComparedFiles compare_files(const CompareRequest& request);

}  // namespace ulpgate

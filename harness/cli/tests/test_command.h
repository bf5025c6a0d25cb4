// For tests: runs the real program in a scratch folder.
#pragma once

#include <gmock/gmock.h>

#include <nlohmann/json.hpp>

#include "harness/base/process.h"
#include "harness/tensor/tensor.h"

namespace ulpgate::cli {

using Json = nlohmann::json;

Tensor filled(const Shape& shape, double value, Format format = Format::bf16);

class CommandLine : public ::testing::Test {
 protected:
  /// `line` is for a shell, in which `ulpgate` is the program, $kernels the folder of test kernels,
  /// $source the project's root and $mock_gpu a runtime that passes for NVIDIA's. Without that,
  /// there is no GPU.
  [[nodiscard]] Finished shell(const std::string& line) const;
  /// The report of `ulpgate ARGUMENTS --json`, which must exit with `status`.
  [[nodiscard]] Json report(const std::string& arguments, int status) const;
  /// It must exit 2 before any launch of a kernel, and say all of `words`.
  void expect_refusal(const std::string& arguments, const std::vector<std::string>& words) const;

  TemporaryFolder folder;
};

}  // namespace ulpgate::cli

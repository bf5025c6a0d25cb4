// What a kernel declares about itself.
#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "reference/numbers/array.h"
#include "reference/numbers/format.h"

namespace ulpgate {

struct SizeLimit {
  std::string dimension;
  Index min_size = 1;
  Index max_size = 1;
  Index multiple_of = 1;
};

struct KernelInfo {
  std::string name;
  std::string op;
  std::string library;
  std::vector<Format> dtypes;
  std::vector<std::string> features;
  std::vector<SizeLimit> limits;
  std::string toolchain{};
  bool uses_autograd = false;  ///< so its `grad_out` may have strides of zero

  [[nodiscard]] bool takes(Format dtype) const { return std::ranges::count(dtypes, dtype) > 0; }
  [[nodiscard]] bool declares(std::string_view feature) const {
    return std::ranges::count(features, feature) > 0 || needs(feature);
  }
  /// Whether it takes no case without that feature.
  [[nodiscard]] bool needs(std::string_view feature) const {
    return std::ranges::count(features, only + std::string(feature)) > 0;
  }

  static constexpr const char* only = "only_";
};

}  // namespace ulpgate

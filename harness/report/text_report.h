#pragma once

#include <string>

#include "harness/check/result.h"

namespace ulpgate {

struct TextStyle {
  bool colour = false;
  bool every_case = false;  ///< a line for each case, and not one for each kernel, dtype and arch
};

/// The verdict, a table, and then what went wrong and how to replay it.
std::string text_report(const Results& results, const TextStyle& style);

}  // namespace ulpgate

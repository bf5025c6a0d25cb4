// The look that the text reports on kernels and tensors share.
#pragma once

#include "harness/report/table.h"
#include "harness/verdict/judgement.h"

namespace ulpgate {

struct TextStyle {
  bool colour = false;
  bool every_case = false;  ///< a line for each case, and not one for each kernel, dtype and arch
};

/// "PASS".
std::string heading(Verdict verdict);

/// Colours the verdict with which a line starts.
std::string painted(const std::string& line, Verdict verdict, const TextStyle& style);

/// Each row after the first starts with the heading of its verdict.
std::string verdict_table(const std::vector<TableRow>& rows, std::string_view alignment,
                          const std::vector<Verdict>& verdicts, const TextStyle& style);

/// One labelled line of a failure.
std::string detail(std::string_view label, const std::string& text);

}  // namespace ulpgate

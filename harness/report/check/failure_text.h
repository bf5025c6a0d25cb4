// The part of a text report that says what went wrong, and how to replay it.
#pragma once

#include "harness/check/result.h"
#include "harness/report/styled.h"

namespace ulpgate {

/// A block for each distinct fault among the row's cases.
std::string failure_text(const SummaryRow& row, const Results& results, const TextStyle& style);

}  // namespace ulpgate

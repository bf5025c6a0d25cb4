#pragma once

#include <string>

#include "harness/check/result.h"
#include "harness/report/styled.h"

namespace ulpgate {

/// The verdict, a table, and then what went wrong and how to replay it.
std::string text_report(const Results& results, const TextStyle& style);

}  // namespace ulpgate

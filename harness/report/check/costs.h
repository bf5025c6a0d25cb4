// What `bench` measured.
#pragma once

#include "harness/check/result.h"

namespace ulpgate {

/// It tells one measurement from all others, here and in other reports.
std::string benchmark_name(const CaseResult& result);

/// "12.3 us".
std::string duration(double seconds);

/// Empty if nothing was measured.
std::string cost_table(const Results& results);

}  // namespace ulpgate

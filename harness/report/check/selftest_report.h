#pragma once

#include "harness/modes/selftest.h"
#include "harness/report/check/text_report.h"

namespace ulpgate {

std::string text_report(const std::vector<SelftestResult>& catches, const TextStyle& style);
std::string json_report(const std::vector<SelftestResult>& catches);

}  // namespace ulpgate

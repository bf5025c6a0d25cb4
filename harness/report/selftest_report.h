#pragma once

#include "harness/check/selftest.h"
#include "harness/report/text_report.h"

namespace ulpgate {

std::string text_report(const std::vector<Catch>& catches, const TextStyle& style);
std::string json_report(const std::vector<Catch>& catches);

}  // namespace ulpgate

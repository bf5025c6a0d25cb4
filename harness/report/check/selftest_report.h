#pragma once

#include "harness/modes/selftest.h"
#include "harness/report/check/text_report.h"

namespace ulpgate {

std::string text_report(const Selftest& selftest, const TextStyle& style);
std::string json_report(const Selftest& selftest);

}  // namespace ulpgate

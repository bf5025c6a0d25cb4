#pragma once

#include "harness/check/compare/compared.h"
#include "harness/report/check/text_report.h"

namespace ulpgate {

std::string text_report(const ComparedFiles& results, const TextStyle& style);
std::string json_report(const ComparedFiles& results);

}  // namespace ulpgate

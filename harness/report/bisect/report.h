#pragma once

#include <string>

#include "harness/bisect/result.h"

namespace ulpgate {

std::string_view name_of(bisect::Verdict verdict);

std::string text_report(const bisect::Result& result);
/// To paste into an issue.
std::string markdown_report(const bisect::Result& result);
std::string json_report(const bisect::Result& result);

std::string html_report(const bisect::Result& result);

}  // namespace ulpgate

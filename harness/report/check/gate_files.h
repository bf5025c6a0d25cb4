// What CI reads. It is made from the record alone, so merged shards give the same as one run.
#pragma once

#include "harness/results/report.h"

namespace ulpgate {

std::string junit_report(const Report& report);
std::string markdown_report(const Report& report);
/// For a command that has no results, and says why.
std::string junit_error(const std::string& message);
std::string markdown_error(const std::string& message);

}  // namespace ulpgate

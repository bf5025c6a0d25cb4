// From what a check found to its record, in words.
#pragma once

#include "harness/check/result.h"

namespace ulpgate {

Report report_of(const Results& results);
CaseRecord record_of(const CaseResult& result, const Rule& rule, bool in_python = false);

nlohmann::ordered_json json_of(const std::vector<WrongElement>& elements);
/// What a command that only writes files prints under --json.
std::string json_files(const std::vector<Path>& files);

}  // namespace ulpgate

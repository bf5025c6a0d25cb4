// The parts of check's JSON that other reports hold too.
#pragma once

#include "harness/check/result.h"
#include "harness/results/json_values.h"

namespace ulpgate::json {

Json worst_list(const std::vector<WrongElement>& elements);
Json case_object(const CaseResult& result, const Rule& rule, bool in_python = false);
Json coverage_object(const Coverage& coverage);

}  // namespace ulpgate::json

// The part of a text report that says what went wrong, and how to replay it.
#pragma once

#include "harness/report/styled.h"
#include "harness/report/check/summary.h"

namespace ulpgate {

/// "sim sm_90".
std::string place_of(const CaseResult& result);
/// The kernel, or the judged file.
std::string subject_of(const CaseResult& result, const Results& results);

/// A block for each distinct fault among the summary's cases.
std::string failure_text(const Summary& summary, const Results& results, const TextStyle& style);

}  // namespace ulpgate

// The phrases that the text and the JSON reports share.
#pragma once

#include <string>

#include "harness/check/result.h"

namespace ulpgate {

/// Where a result must be exact, such as zero, its ratio to the budget is huge and says nothing.
inline constexpr double far_beyond_budget = 1e6;

/// "the error budget", "within 2 ULP of fp64".
std::string describe(const Rule& rule);

/// "rows=32 n=1024 eps=1e-06".
std::string describe_inputs(const CaseResult& result);

/// Why a case did not pass. Empty if it did.
std::string explain(const CaseResult& result, const Rule& rule);

/// What a pass on few elements could not have seen. Empty if it had enough.
std::string blind_spot(const CaseResult& result, const Rule& rule);

/// The command that replays a failure, for a shell. Empty if there is none.
std::string replay_command(const CaseResult& result);

/// Three significant digits, without an exponent for ordinary sizes.
std::string figure(double value);
/// "12.3 us".
std::string duration(double seconds);
/// Never rounds to 100% what is less.
std::string percent(double share);

}  // namespace ulpgate

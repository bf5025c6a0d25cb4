// The phrases that the text and the JSON reports share.
#pragma once

#include <string>

#include "harness/check/result.h"

namespace ulpgate {

inline constexpr const char* simulator_note =
    "sim is the simulator: those results are not from a GPU.";
inline constexpr const char* untested_on_simulator =
    "Untested there: register limits, fences, waits between streams, and the errors of approximate "
    "functions (--approx-seed).";

/// "the error budget", "within 2 ULP of fp64".
std::string describe(const Rule& rule);

/// "rows=32 n=1024 eps=1e-06".
std::string describe_inputs(const CaseResult& result);

/// Why a case did not pass. Empty if it did.
std::string explain(const CaseResult& result, const Rule& rule);

/// What a pass on few elements could not have seen. Empty if it had enough.
std::string blind_spot(const CaseResult& result, const Rule& rule);

/// Which way the elements moved from their golden, and what else changed.
std::string describe(const Movement& movement);

/// The notes, and a line for each thing that has no case.
std::vector<std::string> notes_of(const Results& results);

/// With no failures, it says that the entry can go.
std::string describe_known_failure(const std::string& kernel, Index failures,
                                   const std::string& reason);

/// The command that replays a failure, for a shell.
std::string replay_command(const CaseResult& result);

/// Three significant digits, without an exponent for ordinary sizes.
std::string figure(double value);
/// The share of the budget that was used, for a table.
std::string budget_cell(double used);
/// Never rounds to 100% what is less.
std::string percent(double share);

}  // namespace ulpgate

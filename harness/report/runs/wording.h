// The phrases that the reports on training runs share.
#pragma once

#include <string>
#include <vector>

#include "harness/report/table.h"
#include "harness/runs/compare/comparison.h"

namespace ulpgate {

std::string_view name_of(runs::Outcome outcome);
std::string_view name_of(runs::LossOutcome outcome);
std::string_view name_of(runs::LossCause cause);
std::string_view name_of(runs::TimeOutcome outcome);
std::string_view name_of(runs::MetricOutcome outcome);
std::string_view name_of(runs::Noise noise);

/// "RuntimeError: it broke (ranks 0-3, 6)".
std::string describe(const runs::Crash& crash);
std::string explain_loss(const runs::Comparison& comparison);
std::string explain_time(const runs::Comparison& comparison);
std::string explain_metric(const runs::Goal& goal, const runs::MetricVerdict& verdict,
                           const std::string& unit);
/// A label and its text, for the loss and the time, or else for the goal's number.
std::vector<TableRow> verdict_rows(const runs::Comparison& comparison);
std::string describe(const runs::Ratio& ratio);

/// A line that starts with "- " for each of the baseline's, and with "+ " for the candidate's, cut
/// to `longest`.
std::string changed_lines(std::span<const runs::Change> changes, std::string_view indent,
                          std::size_t longest = 160);

/// What the reader of a verdict should know besides.
std::vector<std::string> caveats(const runs::Comparison& comparison);

/// All that a reader should know of one log.
std::vector<std::string> notes_on(const runs::Run& run);

}  // namespace ulpgate

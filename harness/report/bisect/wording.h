// The phrases and tables that the reports of a bisection share.
#pragma once

#include "harness/bisect/result.h"
#include "harness/report/table.h"

namespace ulpgate {

std::string title_of(const bisect::Result& result);
std::string headline(const bisect::Result& result);
/// "loss", or the series' own name.
std::string metric_name(const bisect::Culprit& culprit, const bisect::Result& result);

/// Each is a label and its text.
std::vector<TableRow> facts_of(const bisect::Culprit& culprit, const bisect::Result& result);
std::string log_changes(const bisect::Culprit& culprit, std::string_view indent);

std::vector<TableRow> measurement_rows(const bisect::Result& result);
std::vector<std::string> other_change_lines(const bisect::Result& result);
std::vector<std::string> candidate_lines(const bisect::Result& result);
/// Each is a purpose and its command.
std::vector<TableRow> next_steps(const bisect::Result& result);

}  // namespace ulpgate

// The parts of a report's text that need nothing but its record, and so serve merged ones too.
#pragma once

#include "harness/report/styled.h"
#include "harness/results/report.h"

namespace ulpgate {

/// "sim sm_90".
std::string place_of(const Subject& subject);
/// "my_norm bf16 sim sm_90".
std::string describe(const Subject& subject);

/// "FAIL  3 of 12 cases. Rule: the error budget."
std::string headline(const Report& report);
/// The head, and then a row for each of `rows`.
std::vector<TableRow> summary_table(const Report& report, const std::vector<SummaryRow>& rows,
                                    bool by_case = false);
/// The head alone if nothing was measured.
std::vector<TableRow> benchmark_table(const Report& report);
/// Where it ran, the known failures, and the report's own notes.
std::vector<std::string> notes_of(const Report& report);
/// The first case of each subject that does not pass, for as many as a comment has room for.
std::string failure_lines(const Report& report);

/// The headline and the tables.
std::string summary_text(const Report& report, const TextStyle& style);
/// Those, the notes and the failures' lines.
std::string text_report(const Report& report, const TextStyle& style);

}  // namespace ulpgate

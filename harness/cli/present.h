// Showing progress and results, and the exit status that they give.
#pragma once

#include "harness/check/pipeline.h"
#include "harness/check/result.h"
#include "harness/cli/command.h"
#include "harness/cli/project.h"
#include "harness/report/styled.h"

namespace ulpgate::cli {

TextStyle read_style(const Arguments& arguments);

/// Its line is erased when the last copy goes.
Progress progress_on_stderr();

/// Prints the results as the arguments ask, and returns the exit status.
int present(const Results& results, const Arguments& arguments);
/// The same, with the project's known failures excused.
int present(Results results, const Project& project);

/// --junit and --markdown.
void write_gate_files(const Report& report, const Arguments& arguments);
int status_of(Verdict verdict);

}  // namespace ulpgate::cli

// Options that several commands take, and the printing of their results.
#pragma once

#include "harness/check/check.h"
#include "harness/check/model.h"
#include "harness/check/plan.h"
#include "harness/check/result.h"
#include "harness/cli/command.h"
#include "harness/cli/project.h"
#include "harness/report/styled.h"

namespace ulpgate::cli {

Options rule_options();
Rule read_rule(const Arguments& arguments);

Options suite_options();
/// It has no layers if there is no --model.
Model read_model_option(const Arguments& arguments);
SuiteChoice read_suite(const Arguments& arguments);

std::vector<const Op*> read_ops(const Arguments& arguments);
std::vector<Format> read_dtypes(const Arguments& arguments);

Option raw_dtype_option();
std::optional<Format> read_raw_dtype(const Arguments& arguments);

TextStyle read_style(const Arguments& arguments);

Option arch_option();
Option device_option();
Options gate_options();

/// All of `check`'s options but --device.
Options check_options();
CheckRequest read_check_request(const Project& project);

/// Its line is erased when the last copy goes.
Progress progress_on_stderr();
/// Runs it, with progress on stderr.
Results check_with_progress(const CheckRequest& request);

/// Prints the results as the arguments ask, and returns the exit status.
int present(const Results& results, const Arguments& arguments);
/// The same, with the project's known failures excused.
int present(Results results, const Project& project);

/// --junit and --markdown, from a JSON report.
void write_gate_files(const std::string& json, const Arguments& arguments);
int status_of(Verdict verdict);

}  // namespace ulpgate::cli

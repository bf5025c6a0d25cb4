// Options that several commands take, and the printing of their results.
#pragma once

#include "harness/check/plan.h"
#include "harness/check/result.h"
#include "harness/cli/command.h"

namespace ulpgate::cli {

Options rule_options();
Rule read_rule(const Arguments& arguments);

Options suite_options();
SuiteChoice read_suite(const Arguments& arguments);

std::vector<const Op*> read_ops(const Arguments& arguments);
std::vector<Format> read_dtypes(const Arguments& arguments);

/// All of `check`'s options but --device.
Options check_options();
CheckRequest read_check_request(const Arguments& arguments);

/// Runs it, with progress on stderr.
Results check_with_progress(const CheckRequest& request);

/// Prints the results as the arguments ask, and returns the exit status.
int present(const Results& results, const Arguments& arguments);

}  // namespace ulpgate::cli

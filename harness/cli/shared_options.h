// Options that several commands take.
#pragma once

#include "harness/check/pipeline.h"
#include "harness/check/plan/model.h"
#include "harness/cli/command.h"
#include "harness/cli/project.h"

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

Option arch_option();
Option device_option();
Options gate_options();

/// All of `check`'s options but --device.
Options check_options();
CheckRequest read_check_request(const Project& project);

}  // namespace ulpgate::cli

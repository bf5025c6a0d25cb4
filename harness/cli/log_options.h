// Options of the commands that read and judge logs.
#pragma once

#include "harness/cli/command.h"
#include "harness/runs/compare/comparison.h"

namespace ulpgate::cli {

Options reading_options();
/// `own_series` names the flag that overrides --series.
runs::ReadOptions read_reading_options(const Arguments& arguments,
                                       std::string_view own_series = "series");

Options compare_options();
runs::CompareOptions read_compare_options(const Arguments& arguments,
                                          const runs::ReadOptions& reading);

}  // namespace ulpgate::cli

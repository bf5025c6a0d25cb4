// The options that `check` and `simulate` have for the simulator.
#pragma once

#include "harness/cli/command.h"
#include "harness/ptx/options.h"

namespace ulpgate::cli {

/// `where` goes before each one's help.
Options sim_options(const std::string& where = "");

/// All but the arch.
ptx::Options read_sim_options(const Arguments& arguments);

}  // namespace ulpgate::cli

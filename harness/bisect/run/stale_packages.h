// pip keeps an installed package whose version is the one asked for, even if it is of another
// commit. A search would then test one commit under the names of many.
#pragma once

#include "harness/base/process.h"

namespace ulpgate::bisect {

/// From the log that PIP_LOG names: commands that uninstall what pip was asked for, and kept.
std::vector<Command> removals_of_stale_packages(const std::string& pip_log);

}  // namespace ulpgate::bisect

// Runs an alert's own bisect command.
#pragma once

#include "harness/history/alerts.h"

namespace ulpgate::history {

/// In the current folder, with at most `runs` runs, from which it takes those that it used. Nothing
/// if they were too few, so that another night tries again.
std::optional<Mark> bisect_alert(const Alert& alert, std::size_t& runs);

}  // namespace ulpgate::history

// Gives each series its changes: of level, of verdict, and its absence.
#pragma once

#include "harness/history/timeline.h"

namespace ulpgate::history {

void find_changes(Timeline& timeline);

}  // namespace ulpgate::history

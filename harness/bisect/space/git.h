// The git program.
#pragma once

#include "harness/base/process.h"

namespace ulpgate::bisect {

/// Without the variables that would point git at the user's own checkout, as inside a hook.
ProcessOptions apart_from_git();

/// Runs git in `folder`, with hooks, sparse patterns and background work turned off.
Finished try_git(const Path& folder, const Command& arguments);

/// Returns what it printed. Throws an Error with git's own complaint if it fails.
std::string git(const Path& folder, const Command& arguments);

/// The pieces of what `-z` prints.
std::vector<std::string> nul_separated(std::string_view text);

}  // namespace ulpgate::bisect

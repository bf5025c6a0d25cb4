// The commands that a report leads on to.
#pragma once

#include "harness/bisect/result.h"
#include "harness/bisect/space/members.h"

namespace ulpgate::bisect {

/// Parts of the user's command line, quoted for a shell. Each starts with a blank.
struct CommandWords {
  std::string all;          ///< that bear on the search
  std::string for_any;      ///< how to run and judge
  std::string for_values;   ///< the same, where they differ for values and configs
  std::string for_commits;  ///< and for commits
};

/// Bisects between the culprit and its parent alone, which runs both afresh. Empty if it has no
/// parent.
std::string rerun_command(const Culprit& culprit, const Result& result, const Members& members,
                          const CommandWords& words, const std::string& config_name);

}  // namespace ulpgate::bisect

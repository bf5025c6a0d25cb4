// A list of values as a space to search, and the commits that two of them were built from.
#pragma once

#include "harness/bisect/search.h"
#include "harness/bisect/space/members.h"

namespace ulpgate::bisect {

/// The two ends are among the values, or empty for the first and the last.
Space space_of_values(const std::vector<std::string>& values, const std::string& good_value,
                      const std::string& bad_value);

/// What --good or --bad would be for a value, such as an image or a nightly wheel: what `command`
/// prints, or else the commit, tag or date in its name. Throws an Error if there is none.
std::vector<std::string> revisions_of(const std::string& value, bool is_newer,
                                      const std::string& command, const Members& members);

}  // namespace ulpgate::bisect

// CI reads report files whatever the exit status is, so one from an earlier run must not outlive a
// run that ends in an error or is killed.
#pragma once

#include <string>
#include <vector>

namespace ulpgate::cli {

/// Puts `message`, as an error, in the files that --junit, --markdown and --html name among
/// `words`. Unless `creates`, only those that are there are written. A file that cannot be is left.
void replace_reports(const std::vector<std::string>& words, const std::string& message,
                     bool creates);

}  // namespace ulpgate::cli

// What CI reads. All of it is made from the JSON of check, judge, golden or bench, so that merged
// shards give the same as one run.
#pragma once

#include <string>

namespace ulpgate {

std::string junit_report(const std::string& json);
std::string markdown_report(const std::string& json);
/// For a command that has no results, and says why.
std::string junit_error(const std::string& message);
std::string markdown_error(const std::string& message);

/// For a terminal.
std::string plain_report(const std::string& json);

}  // namespace ulpgate

// The objects that --json prints. Each is one line of text.
#pragma once

#include <string>
#include <vector>

#include "harness/check/result.h"

namespace ulpgate {

std::string json_report(const Results& results);
std::string json_files(const std::vector<Path>& files);
std::string json_error(const std::string& message);

}  // namespace ulpgate

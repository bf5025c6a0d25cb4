// The results of any test runner that writes JUnit's XML.
#pragma once

#include "harness/history/entry.h"

namespace ulpgate::history {

/// Nothing if the file is not JUnit. A sample for each test's verdict.
std::optional<std::vector<Sample>> samples_of_junit(const Path& path, const std::string& name);

}  // namespace ulpgate::history

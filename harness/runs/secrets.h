// Logs and commands reach published pages, and may hold tokens and passwords.
#pragma once

#include <string>

namespace ulpgate::runs {

/// With *** in place of what looks like a credential, and of the value of each environment variable
/// whose name looks like one's.
std::string redacted(std::string text);

}  // namespace ulpgate::runs

// What this machine has of what ulpgate uses.
#pragma once

#include <string>
#include <vector>

namespace ulpgate {

struct Finding {
  std::string name;
  bool is_essential = false;  ///< without it, no check can run
  std::string needed_for;
  bool is_found = false;
  std::string detail{};  ///< what was found, or what is wrong
};

/// It tries what it can: it loads the kernels, and compiles one.
std::vector<Finding> examine_machine();

}  // namespace ulpgate

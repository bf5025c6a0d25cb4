// A project's checked-in choices. docs/ci.md gives the file's format.
#pragma once

#include "harness/check/plan/plan.h"
#include "harness/cli/command.h"

namespace ulpgate::cli {

struct Project {
  Arguments arguments;  ///< the command line's, and the file's where that is silent
  Path file{};          ///< empty if there is none
  std::vector<Contract> contracts{};
  std::vector<KnownFailure> known_failures{};
};

/// From --config, or else from ulpgate.yaml in the current folder, if that is there.
Project read_project(const Arguments& arguments);

}  // namespace ulpgate::cli

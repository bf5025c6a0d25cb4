// Running a whole program on the simulator.
#pragma once

#include <string>
#include <vector>

#include "harness/base/process.h"
#include "harness/ptx/options.h"

namespace ulpgate::sim {

struct Simulation {
  struct Finding {
    std::string check;  ///< "race", "out of bounds" and so on
    std::string text;

    bool operator==(const Finding&) const = default;
  };

  Ending ending;  ///< of the program
  std::vector<Finding> findings{};
  std::vector<std::string> lacks{};  ///< what it needed and the simulator cannot do
  std::vector<std::string> notes{};
  bool has_launched = false;
};

/// The program has this process's standard streams, and is passed the signals that would end it.
/// What its children do on the simulator counts as its own.
Simulation simulate(const Command& command, const ptx::Options& options);

}  // namespace ulpgate::sim

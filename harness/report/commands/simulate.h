#pragma once

#include "harness/report/styled.h"
#include "harness/sim/simulation.h"

namespace ulpgate {

/// What `simulate` adds to the program's own output. Empty if there is nothing to say.
std::string text_report(const sim::Simulation& simulation, const std::string& program,
                        const ptx::Arch& arch, const TextStyle& style);

}  // namespace ulpgate

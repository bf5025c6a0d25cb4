#include "harness/check/kernels/sim_flags.h"

namespace ulpgate {

Command flags_for(const ptx::Options& sim) {
  const ptx::Options usual;
  Command flags;
  const auto add = [&](bool is_unusual, const std::string& flag, const std::string& value) {
    if (is_unusual) {
      flags.insert(flags.end(), {flag, value});
    }
  };
  add(sim.warp_order != usual.warp_order, "--warp-order", "reverse");
  add(sim.approx_seed != 0, "--approx-seed", std::to_string(sim.approx_seed));
  add(sim.schedule_seed != 0, "--schedule-seed", std::to_string(sim.schedule_seed));
  add(sim.instruction_limit != usual.instruction_limit, "--instruction-limit",
      std::to_string(sim.instruction_limit));
  add(!sim.finds_races, "--skip-check", "race");
  add(!sim.finds_uninitialised, "--skip-check", "uninitialised");
  return flags;
}

}  // namespace ulpgate

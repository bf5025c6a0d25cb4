#include "harness/cli/sim_options.h"

#include "harness/base/error.h"
#include "harness/base/text.h"
#include "harness/check/names.h"

namespace ulpgate::cli {

Options sim_options(const std::string& where) {
  return {{"warp-order", "ORDER", where + "forward or reverse"},
          {"schedule-seed", "N", where + "reorder warps and blocks, unless 0"},
          {"approx-seed", "N", where + "perturb approximate functions within their error bounds"},
          {"instruction-limit", "N",
           where + "a block's limit, to catch infinite loops (default: " +
               std::to_string(ptx::Options().instruction_limit) + ")"},
          {"skip-check", "CHECK,...", where + "checks to turn off: race, uninitialised"}};
}

ptx::Options read_sim_options(const Arguments& arguments) {
  ptx::Options options;
  const auto read = [&](const std::string& name, std::uint64_t least, std::uint64_t& value) {
    if (const std::optional<std::string> text = arguments.single(name)) {
      value = parse_whole("--" + name, *text, least);
    }
  };
  read("schedule-seed", 0, options.schedule_seed);
  read("approx-seed", 0, options.approx_seed);
  read("instruction-limit", 1, options.instruction_limit);
  const std::string order = arguments.single("warp-order").value_or("forward");
  if (order != "forward" && order != "reverse") {
    throw Error("unknown warp order '" + order + "'. The orders are forward, reverse.");
  }
  options.warp_order = order == "reverse" ? ptx::WarpOrder::reverse : ptx::WarpOrder::forward;
  for (const std::string& check : arguments.list("skip-check")) {
    if (check == "race") {
      options.finds_races = false;
    } else if (check == "uninitialised" || check == "uninitialized") {
      options.finds_uninitialised = false;
    } else {
      throw Error("--skip-check takes race and uninitialised, not '" + check + "'");
    }
  }
  return options;
}

}  // namespace ulpgate::cli

#include "harness/cli/log_options.h"

#include "harness/base/error.h"

namespace ulpgate::cli {
Options reading_options() {
  return {
      {"series", "NAME", "the column, tag or run that holds the loss"},
      {"lower-is-better", "", "--series is any logged number, such as memory, and should be low"},
      {"higher-is-better", "", "the same for one that should be high, such as accuracy"},
      {"role", "NAME=ROLE,...",
       "what a series is: loss, val_loss, grad_norm, step_time, clock, throughput, step or other"},
      {"loss-pattern", "REGEX", "one group for the loss, or two for the step and the loss"},
      {"time-pattern", "REGEX", "the same for the time of a step, in ms"}};
}

runs::ReadOptions read_reading_options(const Arguments& arguments, std::string_view own_series) {
  runs::ReadOptions options{
      arguments.single(own_series).value_or(arguments.single("series").value_or("")),
      arguments.single("loss-pattern").value_or(""), arguments.single("time-pattern").value_or("")};
  for (const auto& [name, role] : arguments.pairs("role")) {
    options.roles[name] = runs::role_named(role);
  }
  if (arguments.has("lower-is-better") || arguments.has("higher-is-better")) {
    if (options.series.empty() ||
        (arguments.has("lower-is-better") && arguments.has("higher-is-better"))) {
      throw Error("give --series NAME with one of --lower-is-better and --higher-is-better");
    }
    options.is_higher_better = arguments.has("higher-is-better");
  }
  return options;
}

Options compare_options() {
  return {
      {"exact", "", "any difference in the loss is a divergence"},
      {"tolerance", "SHARE",
       "the largest relative loss difference allowed at any step, such as 0.1%"},
      {"min-slowdown", "SHARE", "the smallest slowdown that counts (default: 2%)"},
      {"min-change", "SHARE", "the same for any other number (default: 0.5%, or 2% for a speed)"}};
}

runs::CompareOptions read_compare_options(const Arguments& arguments,
                                          const runs::ReadOptions& reading) {
  runs::CompareOptions options;
  options.goal = reading.goal();
  options.min_change = read_share(arguments, "min-change");
  if (options.min_change && !options.goal) {
    throw Error("--min-change needs --series NAME, with --lower-is-better or --higher-is-better");
  }
  for (const std::string flag : {"exact", "tolerance", "min-slowdown"}) {
    if (options.goal && arguments.has(flag)) {
      throw Error("--" + flag +
                  " is for a loss or a time. For any other number, use --min-change.");
    }
  }
  options.tolerance = read_share(arguments, "tolerance");
  options.min_slowdown = read_share(arguments, "min-slowdown").value_or(options.min_slowdown);
  if (arguments.has("exact")) {
    if (options.tolerance) {
      throw Error("--exact is --tolerance 0, so give one or the other");
    }
    options.tolerance = 0;
  }
  return options;
}

}  // namespace ulpgate::cli

#include <iostream>

#include "harness/base/error.h"
#include "harness/cli/shared_options.h"
#include "harness/report/run_html.h"
#include "harness/report/run_json.h"
#include "harness/report/run_text.h"

namespace ulpgate::cli {
namespace {

Options reading_options() {
  return {{"series", "NAME", "the column, tag or run that holds the loss"},
          {"loss-pattern", "REGEX", "one group for the loss, or two for the step and the loss"},
          {"time-pattern", "REGEX", "the same for the time of a step, in ms"}};
}

/// `own_series` names the flag that overrides --series.
runs::ReadOptions read_reading_options(const Arguments& arguments,
                                       std::string_view own_series = "series") {
  return {arguments.single(own_series).value_or(arguments.single("series").value_or("")),
          arguments.single("loss-pattern").value_or(""),
          arguments.single("time-pattern").value_or("")};
}

/// "2%" or "0.02".
std::optional<double> read_share(const Arguments& arguments, const std::string& name) {
  const std::optional<std::string> text = arguments.single(name);
  if (!text) {
    return std::nullopt;
  }
  const bool is_percent = text->ends_with('%');
  const double share =
      parse_real("--" + name, text->substr(0, text->size() - (is_percent ? 1 : 0)));
  if (share < 0 || (!is_percent && share >= 1)) {
    throw Error("--" + name +
                " takes a percentage such as 2%, or a share below 1 such as 0.02, not " + *text);
  }
  return is_percent ? share / 100 : share;
}

int read(const Arguments& arguments) {
  if (arguments.operands().size() != 1) {
    throw Error("name one log to read");
  }
  const runs::Run run =
      runs::read_run(arguments.operands().front(), read_reading_options(arguments));
  if (arguments.has("json")) {
    write_json_report(std::cout, run);
  } else {
    std::cout << text_report(run);
  }
  return exit_pass;
}

runs::CompareOptions read_compare_options(const Arguments& arguments) {
  runs::CompareOptions options;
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

int compare(const Arguments& arguments) {
  const std::vector<std::string> paths = arguments.files("baseline");
  const std::optional<std::string> candidate = arguments.single("candidate");
  const std::optional<std::string> page = arguments.single("html");
  const runs::CompareOptions options = read_compare_options(arguments);
  if (paths.empty() || !candidate) {
    throw Error("name the runs with --baseline FILE and --candidate FILE");
  }
  std::vector<runs::Run> baselines;
  baselines.reserve(paths.size());
  for (const std::string& path : paths) {
    baselines.push_back(runs::read_run(path, read_reading_options(arguments, "baseline-series")));
  }
  const runs::Comparison comparison = runs::compare_runs(
      std::move(baselines),
      runs::read_run(*candidate, read_reading_options(arguments, "candidate-series")), options);
  if (page) {
    write_atomically(*page, html_report(comparison));
  }
  std::cout << (arguments.has("json") ? json_report(comparison) : text_report(comparison));
  if (comparison.outcome == runs::Outcome::same) {
    return exit_pass;
  }
  return comparison.outcome == runs::Outcome::inconclusive ? exit_inconclusive : exit_fail;
}

}  // namespace

Subcommand runs_read_command() {
  return {"runs read",
          "Show what is read from a training log or a benchmark's report",
          "FILE",
          reading_options(),
          "ulpgate runs read train.log",
          read};
}

Subcommand runs_compare_command() {
  return {
      "runs compare",
      "Say whether a run crashed, diverged or slowed",
      "",
      Options{{"baseline", "FILE", "a run that is known to be good; more of them tighten the band"},
              {"candidate", "FILE", "the run to judge"},
              {"exact", "", "any difference in the loss is a divergence"},
              {"tolerance", "SHARE",
               "a relative difference beyond this at any step is one, such as 0.1%"},
              {"min-slowdown", "SHARE", "the least slowdown that counts (default: 2%)"},
              {"html", "FILE", "also write a page with the curves"}} +
          reading_options() +
          Options{{"baseline-series", "NAME", "--series, for the baselines alone"},
                  {"candidate-series", "NAME", "--series, for the candidate alone"}},
      "ulpgate runs compare --baseline before.log --candidate after.log",
      compare};
}

}  // namespace ulpgate::cli

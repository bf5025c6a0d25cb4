#include <iostream>

#include "harness/base/error.h"
#include "harness/check/names.h"
#include "harness/cli/log_options.h"
#include "harness/report/runs/html.h"
#include "harness/report/runs/json.h"
#include "harness/report/runs/text.h"

namespace ulpgate::cli {
namespace {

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

int compare(const Arguments& arguments) {
  const std::vector<std::string> paths = arguments.files("baseline");
  const std::optional<std::string> candidate = arguments.single("candidate");
  const std::optional<std::string> page = arguments.single("html");
  const runs::ReadOptions reading = read_reading_options(arguments, "candidate-series");
  runs::CompareOptions options = read_compare_options(arguments, reading);
  if (const std::optional<std::string> text = arguments.single("until-step")) {
    options.until_step = static_cast<runs::Step>(parse_whole("--until-step", *text, 0));
  }
  if (paths.empty() || !candidate) {
    throw Error("name the runs with --baseline FILE and --candidate FILE");
  }
  std::vector<runs::Run> baselines;
  baselines.reserve(paths.size());
  for (const std::string& path : paths) {
    baselines.push_back(runs::read_run(path, read_reading_options(arguments, "baseline-series")));
  }
  const runs::Comparison comparison =
      runs::compare_runs(std::move(baselines), runs::read_run(*candidate, reading), options);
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
      Options{{"baseline", "FILE",
               "a run that is known to be good; more of them narrow the noise band"},
              {"candidate", "FILE", "the run to judge"},
              {"until-step", "N", "compare up to this step, where one run is meant to be shorter"},
              {"html", "FILE", "also write a page with the curves"}} +
          compare_options() + reading_options() +
          Options{{"baseline-series", "NAME", "--series, for the baselines alone"},
                  {"candidate-series", "NAME", "--series, for the candidate alone"}},
      "ulpgate runs compare --baseline before.log --candidate after.log",
      compare};
}

}  // namespace ulpgate::cli

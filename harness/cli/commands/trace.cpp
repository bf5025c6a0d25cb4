#include <iostream>

#include "harness/base/error.h"
#include "harness/check/names.h"
#include "harness/cli/command.h"
#include "harness/report/trace/report.h"
#include "harness/trace/record.h"

namespace ulpgate::cli {
namespace {

int record_main(const Arguments& arguments) {
  const std::optional<std::string> folder = arguments.single("out");
  const std::optional<std::string> steps = arguments.single("steps");
  if (!folder || arguments.operands().empty()) {
    throw Error(
        "name a folder with --out, and a command after --. See `ulpgate trace record --help`.");
  }
  trace::record(*folder, steps ? parse_whole("--steps", *steps, 1) : 0, arguments.operands());
}

int diff_main(const Arguments& arguments) {
  if (arguments.operands().size() != 2) {
    throw Error("name two traces: the good run's folder, and the bad run's");
  }
  const std::optional<std::string> page = arguments.single("html");
  const trace::Diff diff = trace::diff(arguments.operands()[0], arguments.operands()[1]);
  if (page) {
    write_atomically(*page, html_report(diff));
  }
  std::cout << (arguments.has("json") ? json_report(diff) : text_report(diff));
  if (diff.verdict == trace::Verdict::inconclusive) {
    return exit_inconclusive;
  }
  return diff.verdict == trace::Verdict::fault ? exit_fail : exit_pass;
}

}  // namespace

Subcommand trace_record_command() {
  return {
      .name = "trace record",
      .summary =
          "Record each module's tensors and gradients in a PyTorch run, with no change to it",
      .operands = "-- COMMAND...",
      .options = {{"out", "DIR", "a new folder for the trace"},
                  {"steps", "N", "record the first N steps, and let the run go on (default: all)"}},
      .example = "ulpgate trace record --out good --steps 3 -- python train.py",
      .run = record_main,
      .has_json = false};
}

Subcommand trace_diff_command() {
  return {"trace diff",
          "Find the module in which two runs part, and tell rounding from a fault",
          "GOOD BAD",
          {{"html", "FILE", "also write a page with the error against depth"}},
          "ulpgate trace diff good bad --html diff.html",
          diff_main};
}

}  // namespace ulpgate::cli

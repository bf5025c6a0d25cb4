#include "harness/results/merge.h"

#include <iostream>

#include "harness/base/error.h"
#include "harness/cli/present.h"
#include "harness/cli/shared_options.h"
#include "harness/report/check/summary_text.h"
#include "harness/results/report_json.h"

namespace ulpgate::cli {
namespace {

int merge_main(const Arguments& arguments) {
  if (arguments.operands().empty()) {
    throw Error("name the JSON reports to merge");
  }
  Merger merger;
  for (const std::string& file : arguments.operands()) {
    const std::string text = read_text(file);
    try {
      merger.add(parse_report(text));
    } catch (const Error& error) {
      throw Error(file + ": " + error.what());
    }
  }
  const Report report = std::move(merger).finish();
  write_gate_files(report, arguments);
  std::cout << (arguments.has("json") ? json_report(report)
                                      : text_report(report, read_style(arguments)));
  return status_of(report.verdict());
}

}  // namespace

Subcommand merge_command() {
  return {"merge",
          "Join JSON reports, of shards or of pytest, into one verdict",
          "FILE...",
          gate_options(),
          "ulpgate merge shard-*.json --junit results.xml",
          merge_main};
}

}  // namespace ulpgate::cli

#include "harness/results/merge.h"

#include <iostream>

#include "harness/base/error.h"
#include "harness/cli/present.h"
#include "harness/cli/shared_options.h"
#include "harness/report/check/gate_files.h"

namespace ulpgate::cli {
namespace {

int run(const Arguments& arguments) {
  if (arguments.operands().empty()) {
    throw Error("name the JSON reports to merge");
  }
  const Merged merged = merge_reports({arguments.operands().begin(), arguments.operands().end()});
  write_gate_files(merged.json, arguments);
  std::cout << (arguments.has("json") ? merged.json : plain_report(merged.json));
  return status_of(merged.verdict);
}

}  // namespace

Subcommand merge_command() {
  return {"merge",        "Join the JSON reports of shards into one verdict", "FILE...",
          gate_options(), "ulpgate merge shard-*.json --junit results.xml",   run};
}

}  // namespace ulpgate::cli

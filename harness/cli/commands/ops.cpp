#include "harness/report/commands/ops.h"

#include <iostream>

#include "harness/cli/shared_options.h"

namespace ulpgate::cli {
namespace {

int ops_main(const Arguments& arguments) {
  std::vector<const Op*> named;
  for (const std::string& name : arguments.operands()) {
    named.push_back(&op_named(name));
  }
  const std::vector<const Op*> ops = named.empty() ? every_op() : named;
  std::cout << (arguments.has("json") ? ops_json(ops)
                                      : ops_text(ops, !named.empty() || arguments.has("verbose")));
  return exit_pass;
}

}  // namespace

Subcommand ops_command() {
  return {"ops",
          "Show the ops: their signatures, rounding points, recipes and cases",
          "[OP...]",
          {{"verbose", "", "show the details of every op"}},
          "ulpgate ops attention",
          ops_main};
}

}  // namespace ulpgate::cli

#include "harness/base/error.h"
#include "harness/check/files/judge_files.h"
#include "harness/cli/present.h"
#include "harness/cli/shared_options.h"

namespace ulpgate::cli {
namespace {

int judge_main(const Arguments& arguments) {
  const std::vector<Path> files(arguments.operands().begin(), arguments.operands().end());
  if (files.empty()) {
    throw Error("name at least one file to judge");
  }
  const std::optional<std::string> op = arguments.single("op");
  return present(judge_files(files, op ? &op_named(*op) : nullptr, arguments.pairs("set"),
                             read_rule(arguments), read_raw_dtype(arguments)),
                 arguments);
}

}  // namespace

Subcommand judge_command() {
  return {"judge",
          "Judge files that hold an op's inputs and `out`",
          "FILE...",
          Options{{"op", "OP", "default: from each file's metadata, or its tensors' names"},
                  {"set", "NAME=VALUE,...", "attributes, over those in each file's metadata"},
                  raw_dtype_option()} +
              rule_options() + gate_options(),
          "ulpgate judge --op rms_norm --set eps=1e-5 dump.safetensors",
          judge_main};
}

}  // namespace ulpgate::cli

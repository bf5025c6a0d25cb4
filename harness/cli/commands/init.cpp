#include <iostream>

#include "harness/base/error.h"
#include "harness/base/text.h"
#include "harness/check/kernels/starter.h"
#include "harness/cli/shared_options.h"
#include "harness/report/check/records.h"

namespace ulpgate::cli {
namespace {

namespace fs = std::filesystem;

int init_main(const Arguments& arguments) {
  if (arguments.operands().size() != 1) {
    throw Error("name one op: " + join(all_ops(), &Op::name));
  }
  const Op& op = op_named(arguments.operands().front());
  const Path file = arguments.single("out").value_or("check_" + op.name + ".cu");
  if (fs::exists(fs::symlink_status(file))) {
    throw Error(file.string() + " exists, and is left as it is. --out names another file.");
  }
  std::string include;
  if (const std::optional<std::string> theirs = arguments.single("include")) {
    map_file(*theirs);  // for its errors
    include = fs::proximate(*theirs, fs::absolute(file).parent_path());
  }
  write_atomically(
      file, starter_source(op, dtype_named(arguments.single("dtype").value_or("bf16")), include));
  std::cout << (arguments.has("json")
                    ? json_files({file})
                    : printable_lines(
                          "Wrote " + printable(file.string()) +
                          ". Put your launcher in place of ulpgate::not_written, then run:\n"
                          "  ulpgate check --kernel " +
                          printable(shell_quoted(file.string())) + "\n"));
  return exit_pass;
}

}  // namespace

Subcommand init_command() {
  return {"init",
          "Write the few lines that wrap your own launcher of an op",
          "OP",
          {{"include", "FILE", "your .cu file or header, which has the launcher"},
           {"dtype", "DTYPE", "what it takes: fp32, fp16 or bf16 (default: bf16)"},
           {"out", "FILE", "the file to write (default: check_OP.cu)"}},
          "ulpgate init rms_norm --include src/norm.cu --dtype fp16",
          init_main};
}

}  // namespace ulpgate::cli

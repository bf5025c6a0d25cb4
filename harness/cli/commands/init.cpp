#include <algorithm>
#include <iostream>

#include "harness/base/error.h"
#include "harness/base/strings.h"
#include "harness/base/text.h"
#include "harness/check/kernels/starter.h"
#include "harness/cli/shared_options.h"
#include "harness/report/check/records.h"

namespace ulpgate::cli {
namespace {

namespace fs = std::filesystem;

void require_absent(const Path& file) {
  if (fs::exists(fs::symlink_status(file))) {
    throw Error(file.string() + " exists, and is left as it is. --out names another file.");
  }
}

int init_main(const Arguments& arguments) {
  const std::string name = arguments.operands().size() == 1 ? arguments.operands().front() : "";
  const auto is_of_name = [](char c) { return is_letter(c) || is_digit(c); };
  if (name.empty() || is_digit(name.front()) || !std::ranges::all_of(name, is_of_name)) {
    throw Error("name one op, in letters, digits and underscores: your own, or one of " +
                join(all_ops(), &Op::name));
  }
  const bool is_built_in = std::ranges::count(all_ops(), name, &Op::name) > 0;
  const Format dtype = dtype_named(arguments.single("dtype").value_or("bf16"));
  const Path file = arguments.single("out").value_or("check_" + name + ".cu");
  std::string include;
  if (const std::optional<std::string> theirs = arguments.single("include")) {
    map_file(*theirs);  // for its errors
    include = fs::proximate(*theirs, fs::absolute(file).parent_path());
  }
  std::vector<Path> files = {file};
  require_absent(file);
  std::string next = "then run:\n  ulpgate check --kernel ";
  if (is_built_in) {
    write_atomically(file, starter_source(op_named(name), dtype, include));
  } else {
    const Path& test =
        files.emplace_back(file.parent_path() / ("test_" + file.stem().string() + ".py"));
    require_absent(test);
    write_atomically(file, any_op_source(name, dtype, include));
    write_atomically(test, any_op_test(name, dtype, file.filename()));
    next =
        "and see that the test's reference is your op, which is none of `ulpgate ops`. Then run:\n "
        " pytest ";
  }
  const auto shown = [](const Path& each) { return printable(each.string()); };
  std::cout << (arguments.has("json")
                    ? json_files(files)
                    : printable_lines("Wrote " + join(files, shown, " and ") +
                                      ". Put your launcher in place of ulpgate::not_written, " +
                                      next + printable(shell_quoted(files.back().string())) +
                                      "\n"));
  return exit_pass;
}

}  // namespace

Subcommand init_command() {
  return {"init",
          "Write the few lines that wrap your own launcher of any op",
          "OP",
          {{"include", "FILE", "your .cu file or header, which has the launcher"},
           {"dtype", "DTYPE", "what it takes: fp32, fp16 or bf16 (default: bf16)"},
           {"out", "FILE", "the file to write (default: check_OP.cu)"}},
          "ulpgate init rms_norm --include src/norm.cu --dtype fp16",
          init_main};
}

}  // namespace ulpgate::cli

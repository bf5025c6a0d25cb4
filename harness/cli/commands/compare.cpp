#include "harness/report/commands/compare.h"

#include <iostream>

#include "harness/base/error.h"
#include "harness/check/compare/compare_files.h"
#include "harness/cli/present.h"
#include "harness/cli/shared_options.h"

namespace ulpgate::cli {
namespace {

int compare_main(const Arguments& arguments) {
  const std::vector<std::string>& sides = arguments.operands();
  if (sides.size() != 2) {
    throw Error("name two files, or two folders: the expected one, then the actual one");
  }
  const std::optional<std::string> op = arguments.single("op");
  const Rule rule = read_rule(arguments);
  const ComparedFiles results =
      compare_files({.expected = sides[0],
                     .actual = sides[1],
                     .ulp = arguments.has("exact") ? std::nullopt : rule.ulp,
                     .raw = read_raw_dtype(arguments),
                     .ignore = arguments.list("ignore"),
                     .inputs = arguments.single("inputs").value_or(""),
                     .op = op ? &op_named(*op) : nullptr,
                     .settings = arguments.pairs("set")});
  std::cout << (arguments.has("json") ? json_report(results)
                                      : text_report(results, read_style(arguments)));
  return status_of(results.verdict());
}

}  // namespace

Subcommand compare_command() {
  return {"compare",
          "Compare two files of tensors, or two folders of them, by name",
          "EXPECTED ACTUAL",
          {{"exact", "", "values and dtypes must be equal (the default)"},
           {"ulp", "N", "at most N ULP from the expected value, rounded once to the actual dtype"},
           raw_dtype_option(),
           {"ignore", "NAME,...", "tensors, values or files to leave out; * matches any text"},
           {"inputs", "FILE", "an op's inputs, to say which side is right (default: in the files)"},
           {"op", "OP", "their op (default: from the metadata, or the tensors' names)"},
           {"set", "NAME=VALUE,...", "its attributes"},
           {"verbose", "", "a line for each tensor"}},
          "ulpgate compare dumps/before dumps/after --ulp 1",
          compare_main};
}

}  // namespace ulpgate::cli

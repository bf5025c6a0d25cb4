#include <iostream>

#include "harness/base/error.h"
#include "harness/base/text.h"
#include "harness/cli/shared_options.h"
#include "harness/report/check/records.h"

namespace ulpgate::cli {
namespace {

int cases_main(const Arguments& arguments) {
  const std::optional<std::string> folder = arguments.single("out");
  if (!folder) {
    throw Error("name the folder to write to with --out DIR");
  }
  const std::vector<std::string> features = arguments.list("features");
  std::vector<Format> dtypes = read_dtypes(arguments);
  if (const std::optional<Format> usual = read_model_option(arguments).dtype;
      usual && dtypes.empty()) {
    dtypes = {*usual};
  }
  std::vector<Path> files;
  for (const SuiteChoice& choice : by_printed_name(read_suite(arguments))) {
    std::ranges::move(write_cases(*folder, choice, read_ops(arguments), dtypes,
                                  {features.begin(), features.end()}),
                      std::back_inserter(files));
  }
  std::cout << (arguments.has("json")
                    ? json_files(files)
                    : "Wrote " + counted(std::ssize(files), "case") + " to " + *folder +
                          ". Add your kernel's result to each as `out`" +
                          (arguments.has("backward") ? ", and each gradient as `grad_<input>`"
                                                     : "") +
                          ", then run `ulpgate judge`.\n");
  return exit_pass;
}

}  // namespace

Subcommand cases_command() {
  return {
      "cases",
      "Write the stress inputs, one .safetensors file each",
      "",
      Options{{"out", "DIR", "the folder to write to"},
              {"features", "NAME,...", "add the cases of these features, such as mask or gqa"}} +
          suite_options(),
      "ulpgate cases --op attention --dtype bf16 --out cases",
      cases_main};
}

}  // namespace ulpgate::cli

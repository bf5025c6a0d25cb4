#include "harness/report/commands/doctor.h"

#include <iostream>

#include "harness/base/error.h"
#include "harness/check/kernels/compile.h"
#include "harness/cli/command.h"

namespace ulpgate::cli {
namespace {

int doctor_main(const Arguments& arguments) {
  if (arguments.has("nvcc")) {
    if (arguments.has("json")) {
      throw Error("--nvcc prints a bare path, and does not go with --json");
    }
    std::cout << find_nvcc().string() << "\n";
    return exit_pass;
  }
  const std::vector<Finding> findings = examine_machine();
  std::cout << (arguments.has("json") ? json_report(findings) : text_report(findings));
  return complaint_of(findings).empty() ? exit_pass : exit_error;
}

}  // namespace

Subcommand doctor_command() {
  return {"doctor",
          "Show the GPU, driver, compiler and git that were found, and what is missing",
          "",
          {{"nvcc", "", "print only the path of the compiler that --kernel would use"}},
          "ulpgate doctor",
          doctor_main};
}

}  // namespace ulpgate::cli

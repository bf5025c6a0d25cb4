#include "harness/cli/present.h"
#include "harness/cli/shared_options.h"

namespace ulpgate::cli {
namespace {

int check_main(const Arguments& arguments) {
  const Project project = read_project(arguments);
  return present(run_check(read_check_request(project), {progress_on_stderr()}), project);
}

}  // namespace

Subcommand check_command() {
  return {"check",
          "Run CUDA kernels beside their fp64 references",
          "",
          Options{device_option()} + check_options(),
          "ulpgate check --op attention --dtype bf16 --arch sm_80,sm_90",
          check_main};
}

}  // namespace ulpgate::cli

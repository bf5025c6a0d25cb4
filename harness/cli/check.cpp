#include "harness/cli/shared_options.h"

namespace ulpgate::cli {
namespace {

int run(const Arguments& arguments) {
  CheckRequest request = read_check_request(arguments);
  request.devices.device = arguments.single("device").value_or("auto");
  return present(check_with_progress(request), arguments);
}

}  // namespace

Subcommand check_command() {
  return {
      "check",
      "Run CUDA kernels beside their fp64 references",
      "",
      Options{{"device", "DEVICE", "auto (a GPU if there is one), cuda or sim (default: auto)"}} +
          check_options(),
      "ulpgate check --op attention --dtype bf16 --arch sm_80,sm_90",
      run};
}

}  // namespace ulpgate::cli

#include "harness/modes/bench.h"

#include "harness/cli/present.h"
#include "harness/cli/shared_options.h"

namespace ulpgate::cli {
namespace {

int bench_main(const Arguments& arguments) {
  const Project project = read_project(arguments);
  Results results =
      run_bench(read_check_request(project), arguments.has("quick"), progress_on_stderr());
  return present(std::move(results), project);
}

}  // namespace

Subcommand bench_command() {
  return {"bench",
          "Time the kernels that pass, on a GPU; on the simulator, count their work",
          "",
          Options{device_option(),
                  {"quick", "", "judge the measured case alone, and not the stress suite"}} +
              check_options(),
          "ulpgate bench --dtype bf16 --shape rows=8192,n=4096 --json >bench.json",
          bench_main};
}

}  // namespace ulpgate::cli

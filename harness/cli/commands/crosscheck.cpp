#include "harness/cli/present.h"
#include "harness/cli/shared_options.h"
#include "harness/report/check/json_report.h"
#include "harness/report/check/text_report.h"

namespace ulpgate::cli {
namespace {

int run(const Arguments& arguments) {
  const Project project = read_project(arguments);
  CheckRequest request = read_check_request(project);
  request.devices.device = "cuda";
  request.devices.also_simulates = true;
  const std::optional<std::string> folder = arguments.single("out");
  const Results results = run_check(request, progress_on_stderr());
  if (folder) {
    write_atomically(Path(*folder) / "report.txt", text_report(results, {}));
    write_atomically(Path(*folder) / "report.json", json_report(results));
  }
  return present(results, project);
}

}  // namespace

Subcommand crosscheck_command() {
  return {"crosscheck",
          "Check on a GPU and on the simulator as its arch, and count the bits that differ",
          "",
          Options{{"out", "DIR", "also write report.txt and report.json here"}} + check_options(),
          "ulpgate crosscheck --out report",
          run};
}

}  // namespace ulpgate::cli

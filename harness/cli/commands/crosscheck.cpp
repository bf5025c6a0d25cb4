#include "harness/modes/crosscheck.h"

#include "harness/cli/present.h"
#include "harness/cli/shared_options.h"
#include "harness/report/check/records.h"
#include "harness/report/check/text_report.h"
#include "harness/results/report_json.h"

namespace ulpgate::cli {
namespace {

int crosscheck_main(const Arguments& arguments) {
  const Project project = read_project(arguments);
  const std::optional<std::string> folder = arguments.single("out");
  const Results results = run_crosscheck(read_check_request(project), progress_on_stderr());
  if (folder) {
    write_atomically(Path(*folder) / "report.txt", text_report(results, {}));
    write_atomically(Path(*folder) / "report.json", json_report(report_of(results)));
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
          crosscheck_main};
}

}  // namespace ulpgate::cli

#include "harness/cli/present.h"

#include <unistd.h>

#include <iostream>

#include "harness/report/check/gate_files.h"
#include "harness/report/check/records.h"
#include "harness/report/check/text_report.h"
#include "harness/report/progress.h"
#include "harness/results/report_json.h"

namespace ulpgate::cli {
namespace {

bool is_terminal(int descriptor) {
  return ::isatty(descriptor) == 1 && environment("TERM") != "dumb";
}

}  // namespace

TextStyle read_style(const Arguments& arguments) {
  return {is_terminal(STDOUT_FILENO) && !environment("NO_COLOR"), arguments.has("verbose")};
}

Progress progress_on_stderr() {
  const auto line = std::make_shared<ProgressLine>(std::cerr, is_terminal(STDERR_FILENO));
  return [line](std::size_t done, std::size_t all) { line->show(done, all); };
}

void write_gate_files(const Report& report, const Arguments& arguments) {
  if (const std::optional<std::string> file = arguments.single("junit")) {
    write_atomically(*file, junit_report(report));
  }
  if (const std::optional<std::string> file = arguments.single("markdown")) {
    write_atomically(*file, markdown_report(report));
  }
}

int status_of(Verdict verdict) {
  constexpr std::array statuses = {exit_pass, exit_inconclusive, exit_fail};
  return statuses.at(static_cast<std::size_t>(verdict));
}

int present(const Results& results, const Arguments& arguments) {
  const Report report = report_of(results);
  write_gate_files(report, arguments);
  std::cout << (arguments.has("json") ? json_report(report)
                                      : text_report(results, read_style(arguments)));
  return status_of(report.verdict());
}

int present(Results results, const Project& project) {
  excuse(results, project.known_failures);
  // An entry for all of a kernel's cases has not been put right just because some of them pass.
  const Arguments& given = project.arguments;
  if (results.report.command != "check" || given.has("case") || given.has("shape") ||
      given.has("model") || given.has("backward") || given.has("inputs")) {
    std::erase_if(results.report.known_failures, [&](const KnownFailure& known) {
      return known.failures == 0 && (known.name.empty() || results.report.command != "check");
    });
  }
  if (!project.file.empty()) {
    results.report.note("The project's choices are from " + project.file.string() + ".");
  }
  return present(results, project.arguments);
}

}  // namespace ulpgate::cli

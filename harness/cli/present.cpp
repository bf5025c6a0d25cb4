#include "harness/cli/present.h"

#include <unistd.h>

#include <iostream>

#include "harness/report/check/gate_files.h"
#include "harness/report/check/json_report.h"
#include "harness/report/progress.h"
#include "harness/report/check/text_report.h"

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

void write_gate_files(const std::string& json, const Arguments& arguments) {
  if (const std::optional<std::string> file = arguments.single("junit")) {
    write_atomically(*file, junit_report(json));
  }
  if (const std::optional<std::string> file = arguments.single("markdown")) {
    write_atomically(*file, markdown_report(json));
  }
}

int status_of(Verdict verdict) {
  constexpr std::array statuses = {exit_pass, exit_inconclusive, exit_fail};
  return statuses.at(static_cast<std::size_t>(verdict));
}

int present(const Results& results, const Arguments& arguments) {
  const std::string json = json_report(results);
  write_gate_files(json, arguments);
  std::cout << (arguments.has("json") ? json : text_report(results, read_style(arguments)));
  return status_of(results.verdict());
}

int present(Results results, const Project& project) {
  excuse(results, project.known_failures);
  // An entry for all of a kernel's cases has not been put right just because some of them pass.
  const Arguments& given = project.arguments;
  if (results.command != "check" || given.has("case") || given.has("shape") || given.has("model") ||
      given.has("backward") || given.has("inputs")) {
    std::erase_if(results.known_failures, [&](const KnownFailure& known) {
      return known.failures == 0 && (known.name.empty() || results.command != "check");
    });
  }
  if (!project.file.empty()) {
    results.notes.push_back("The project's choices are from " + project.file.string() + ".");
  }
  return present(results, project.arguments);
}

}  // namespace ulpgate::cli

#include <fmt/format.h>
#include <malloc.h>

#include <algorithm>
#include <iostream>

#include "harness/base/error.h"
#include "harness/base/strings.h"
#include "harness/base/text.h"
#include "harness/cli/command.h"
#include "harness/cli/stale_reports.h"
#include "harness/results/report_json.h"

namespace ulpgate::cli {
namespace {

std::string overview(const std::vector<Subcommand>& commands) {
  std::string text =
      "Usage: ulpgate COMMAND [options]\n\n"
      "Checks fused GPU kernels against fp64, with no tolerance to choose, and compares and "
      "bisects training "
      "runs.\n\nCommands:\n";
  for (const Subcommand& command : commands) {
    text += fmt::format("  {:<17}{}\n", command.name, command.summary);
  }
  return text +
         "\nExit status: 0 passed, 1 failed, 2 bad usage or input, 3 could not decide.\n"
         "`ulpgate COMMAND --help` lists a command's options, and `ulpgate --version` the "
         "version.\n\nExample:\n  ulpgate check --op rms_norm --dtype bf16\n";
}

/// What may follow `group` in the names of commands. None unless it is a group, as "golden" is.
std::vector<std::string> actions_of(const std::string& group,
                                    const std::vector<Subcommand>& commands) {
  std::vector<std::string> actions;
  for (const Subcommand& command : commands) {
    if (command.name.starts_with(group + " ")) {
      actions.push_back(command.name.substr(group.size() + 1));
    }
  }
  return actions;
}

/// Makes one word of a group and its action. Help for a group is the overview.
void join_group(std::vector<std::string>& words, const std::vector<Subcommand>& commands) {
  const std::vector<std::string> actions = actions_of(words.empty() ? "" : words.front(), commands);
  if (actions.empty()) {
    return;
  }
  const std::string group = words.front();
  words.erase(words.begin());
  const std::string action = words.empty() ? "" : words.front();
  if (std::ranges::count(actions, action) > 0) {
    words.front() = group + " " + action;
  } else if (action != "--help" && action != "-h") {
    const bool is_missing = action.empty() || action.starts_with('-');
    throw Error(fmt::format(
        "{}. `{}` takes {}. See `ulpgate --help`.",
        is_missing ? "name a subcommand" : "unknown command '" + group + " " + action + "'", group,
        join(actions)));
  }
}

int dispatch(std::vector<std::string> words) {
  std::vector<Subcommand> commands = {
      check_command(),          init_command(),         judge_command(),
      cases_command(),          ops_command(),          compare_command(),
      selftest_command(),       crosscheck_command(),   golden_command("record"),
      golden_command("verify"), golden_command("diff"), bench_command(),
      merge_command(),          runs_read_command(),    runs_compare_command(),
      bisect_command(),         trace_record_command(), trace_diff_command(),
      simulate_command(),       doctor_command()};
  std::ranges::move(history_commands(), std::inserter(commands, commands.end() - 2));
  if (words.size() > 1 && words.front() == "--json") {
    std::ranges::rotate(words, words.begin() + 1);
  }
  join_group(words, commands);
  const std::string first = words.empty() ? "" : words.front();
  if (first == "--help" || first == "-h" || first == "help" || first == "--version") {
    std::cout << (first == "--version" ? "ulpgate " ULPGATE_VERSION "\n" : overview(commands));
    return exit_pass;
  }
  const auto command = std::ranges::find(commands, first, &Subcommand::name);
  if (command == commands.end()) {
    throw Error(fmt::format("{}. The commands are {}. See `ulpgate --help`.",
                            first.empty() ? "name a command" : "unknown command '" + first + "'",
                            join(commands, &Subcommand::name)));
  }
  const Arguments arguments = parse_arguments(*command, {words.begin() + 1, words.end()});
  if (arguments.has("help")) {
    std::cout << help_for(*command);
    return exit_pass;
  }
  replace_reports(words, "ulpgate " + first + " started, and did not finish.", /*creates=*/false);
  return command->run(arguments);
}

int report_error(const std::vector<std::string>& words, const std::string& message) {
  std::cerr << "error: " << printable_lines(replaced(message, "\n", "\n       ")) << "\n";
  replace_reports(words, message, /*creates=*/true);
  // What follows "--" is another program's.
  if (std::count(words.begin(), std::ranges::find(words, "--"), "--json") > 0) {
    std::cout << json_error(message);
  }
  return exit_error;
}

int run(const std::vector<std::string>& words) {
  try {
    const int status = dispatch(words);
    if (!std::cout.flush()) {
      throw Error("cannot write the report to standard output");
    }
    return status;
  } catch (const std::bad_alloc&) {
    return report_error(words, "out of memory");
  } catch (const std::exception& error) {
    return report_error(words, error.what());
  }
}

}  // namespace
}  // namespace ulpgate::cli

int main(int count, char** arguments) {
  // Replays make and drop arrays of some megabytes all the time. Left to itself, glibc returns each
  // to the kernel and faults it in again.
  ::mallopt(M_MMAP_THRESHOLD, 32 << 20);
  ::mallopt(M_TRIM_THRESHOLD, 512 << 20);
  ::mallopt(M_TOP_PAD, 16 << 20);
  return ulpgate::cli::run({arguments + 1, arguments + count});
}

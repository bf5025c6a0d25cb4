#include <fmt/format.h>

#include <ctime>
#include <iostream>

#include "harness/base/error.h"
#include "harness/base/process.h"
#include "harness/base/text.h"
#include "harness/cli/log_options.h"
#include "harness/history/database.h"
#include "harness/history/date.h"
#include "harness/report/dashboard.h"

namespace ulpgate::cli {
namespace {

Path database_of(const Arguments& arguments) {
  const std::optional<std::string> path = arguments.single("db");
  if (!path) {
    throw Error("name the history with --db FILE");
  }
  return *path;
}

/// The commit's full id and subject, if this checkout has it. A name that it lacks is kept as it
/// is.
std::pair<std::string, std::string> commit_of(const Arguments& arguments) {
  const std::optional<std::string> given = arguments.single("commit");
  const Finished found =
      find_program("git")
          ? run({"git", "-c", "log.showSignature=false", "log", "-1", "--format=%H%n%s",
                 "--end-of-options", given.value_or("HEAD") + "^{commit}", "--"})
          : Finished{{1}, "", ""};
  const std::vector<std::string> lines = split(found.out, '\n');
  if (found.ending.code == 0 && lines.size() > 1) {
    return {lines[0], lines[1]};
  }
  if (!given) {
    throw Error("this folder is in no git checkout, so name the commit with --commit");
  }
  return {*given, ""};
}

int add(const Arguments& arguments) {
  const Path database = database_of(arguments);
  if (arguments.operands().empty() || (arguments.has("name") && arguments.operands().size() > 1)) {
    throw Error("name the reports or logs to add; with --name, just one");
  }
  const std::optional<std::string> date = arguments.single("date");
  const std::int64_t time = date ? history::parse_date(*date) : std::time(nullptr);
  std::vector<history::Entry> entries;
  for (const std::string& file : arguments.operands()) {
    const Path whole = file.substr(0, file.find_last_not_of('/') + 1);
    entries.push_back(history::read_entry(file, arguments.single("name").value_or(whole.stem()),
                                          read_reading_options(arguments)));
  }
  const auto [commit, subject] = commit_of(arguments);
  for (history::Entry& entry : entries) {
    entry.commit = commit;
    entry.subject = subject;
    entry.time = time;
    entry.build = arguments.single("build").value_or("");
    entry.run = arguments.single("run").value_or("");
  }
  const std::size_t added = history::add_entries(database, entries);
  const std::size_t known = entries.size() - added;
  std::cout << (arguments.has("json")
                    ? json_of_additions(added, known)
                    : fmt::format("Added {} to {}{}.\n",
                                  counted(static_cast<std::int64_t>(added), "file"),
                                  printable(database.string()),
                                  known == 0 ? "" : fmt::format("; it had {} already", known)));
  return exit_pass;
}

int dashboard(const Arguments& arguments) {
  const Path database = database_of(arguments);
  const std::optional<std::string> folder = arguments.single("out");
  if (!folder) {
    throw Error("name the folder to write to with --out DIR");
  }
  std::vector<history::Entry> entries = history::read_entries(database);
  const history::Timeline timeline = history::timeline_of(entries);
  if (timeline.latest == nullptr) {
    throw Error(database.string() + " holds no results yet. Add some with `ulpgate history add`.");
  }
  write_dashboard(timeline, *folder);
  std::cout << (arguments.has("json") ? json_report(timeline, *folder)
                                      : text_report(timeline, *folder));
  return exit_pass;
}

}  // namespace

Subcommand history_add_command() {
  return {"history add",
          "Add the JSON of check, golden verify or bench, or any log or benchmark, to a history",
          "FILE...",
          Options{{"db", "FILE", "the history, which is made if it is not there"},
                  {"commit", "REV", "that the results are of (default: this checkout's)"},
                  {"date", "DATE", "such as 2026-03-01 or 2026-03-01T02:30:00Z (default: now)"},
                  {"name", "NAME", "of a log's series (default: its file's name)"},
                  {"build", "CMD", "for the bisect commands that the dashboard shows"},
                  {"run", "CMD", "the same: the command that made this log"}} +
              reading_options(),
          "ulpgate history add check.json bench.json train.log --db nightly.db",
          add};
}

Subcommand dashboard_command() {
  return {"dashboard",
          "Write a history as a static site",
          "",
          {{"db", "FILE", "the history"}, {"out", "DIR", "where index.html and its pages go"}},
          "ulpgate dashboard --db nightly.db --out site",
          dashboard};
}

}  // namespace ulpgate::cli

#include <fmt/format.h>

#include <ctime>
#include <iostream>

#include "harness/base/error.h"
#include "harness/base/process.h"
#include "harness/base/text.h"
#include "harness/cli/log_options.h"
#include "harness/history/database.h"
#include "harness/history/names.h"
#include "harness/report/dashboard/dashboard.h"
#include "harness/runs/date.h"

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
  const std::int64_t time = date ? runs::parse_date(*date) : std::time(nullptr);
  const auto [commit, subject] = commit_of(arguments);
  const std::vector<Path> files(arguments.operands().begin(), arguments.operands().end());
  std::error_code missing;
  const bool has_history = std::filesystem::file_size(database, missing) > 0 && !missing;
  const std::vector<history::Entry> earlier =
      has_history ? history::read_entries(database) : std::vector<history::Entry>();
  const std::vector<std::string> names = history::series_names(files, earlier, commit, time);
  const runs::ReadOptions options = read_reading_options(arguments);
  std::vector<history::Entry> entries;
  // One job that died must not cost the night the others' results.
  std::vector<std::string> unread;
  for (std::size_t place = 0; place < files.size(); ++place) {
    const std::string name = arguments.single("name").value_or(names[place]);
    try {
      entries.push_back(history::read_entry(files[place], name, options));
    } catch (const Error& error) {
      entries.push_back(
          history::unread_entry(files[place], name, unread.emplace_back(error.what())));
    }
  }
  if (unread.size() == files.size()) {
    throw Error(unread.front());
  }
  for (const std::string& why : unread) {
    std::cerr << "warning: added as inconclusive: " << printable_lines(why) << "\n";
  }
  for (history::Entry& entry : entries) {
    entry.commit = commit;
    entry.subject = subject;
    entry.time = time;
    entry.build = arguments.single("build").value_or("");
    entry.run = arguments.single("run").value_or("");
    history::redact(entry);
  }
  std::erase_if(entries,
                [&](const history::Entry& entry) { return history::is_copy(entry, earlier); });
  const std::size_t added = history::add_entries(database, entries);
  const std::size_t known = files.size() - added;
  std::cout << (arguments.has("json")
                    ? json_of_additions(added, known, unread)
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
          Options{{"db", "FILE", "the history database, created if missing"},
                  {"commit", "REV", "the commit that was tested (default: this checkout's)"},
                  {"date", "DATE", "such as 2026-03-01 or 2026-03-01T02:30:00Z (default: now)"},
                  {"name", "NAME", "the name of a log's series (default: its file's name)"},
                  {"build", "CMD", "the build command, for the dashboard's bisect commands"},
                  {"run", "CMD", "the command that made this log, for the same use"}} +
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

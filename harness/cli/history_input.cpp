#include "harness/cli/history_input.h"

#include <re2/re2.h>

#include <ctime>
#include <iostream>

#include "harness/base/error.h"
#include "harness/base/process.h"
#include "harness/base/text.h"
#include "harness/cli/log_options.h"
#include "harness/history/names.h"
#include "harness/runs/date.h"

namespace ulpgate::cli {
namespace {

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

/// From the address of `origin`, without any name or token in it.
std::string page_of_origin() {
  static const RE2 address(
      R"((?:https?://(?:[^/]*@)?([^/]+)/|(?:ssh://)?[\w.-]+@([^:/]+)(?::\d+/|[:/]))(.+?)(?:\.git)?/?)");
  const std::string origin =
      find_program("git") ? stripped(run({"git", "config", "--get", "remote.origin.url"}).out) : "";
  std::array<std::string, 3> parts;
  return RE2::FullMatch(origin, address, parts.data(), &parts[1], &parts[2])
             ? "https://" + parts[0] + parts[1] + "/" + parts[2]
             : "";
}

/// The job that made a file may have named its machine beside it.
std::string machine_of(const Path& file, const std::string& otherwise) {
  const Path label = file.parent_path() / "machine";
  return std::filesystem::is_regular_file(label) ? stripped(read_text(label)) : otherwise;
}

}  // namespace

Options entry_options() {
  return Options{{"db", "FILE", "the history database"},
                 {"commit", "REV", "the commit that was tested (default: this checkout's)"},
                 {"machine", "NAME",
                  "the kind of machine, whose times and losses are kept apart from others'"},
                 {"name", "NAME", "the name of a log's series (default: its file's name)"}} +
         reading_options();
}

Path database_of(const Arguments& arguments) {
  const std::optional<std::string> path = arguments.single("db");
  if (!path) {
    throw Error("name the history with --db FILE");
  }
  return *path;
}

NewEntries read_new_entries(const Arguments& arguments,
                            const std::vector<history::Entry>& earlier) {
  if (arguments.operands().empty() || (arguments.has("name") && arguments.operands().size() > 1)) {
    throw Error("name the reports or logs; with --name, just one");
  }
  const std::optional<std::string> date = arguments.single("date");
  const std::int64_t time = date ? runs::parse_date(*date) : std::time(nullptr);
  const auto [commit, subject] = commit_of(arguments);
  const std::string url = arguments.has("url") ? arguments.all("url").back() : page_of_origin();
  const std::vector<Path> files(arguments.operands().begin(), arguments.operands().end());
  const std::vector<std::string> names = history::series_names(files, earlier, commit, time);
  const runs::ReadOptions options = read_reading_options(arguments);
  NewEntries read;
  for (std::size_t place = 0; place < files.size(); ++place) {
    const std::string name = arguments.single("name").value_or(names[place]);
    history::Entry& entry = read.entries.emplace_back();
    try {
      entry = history::read_entry(files[place], name, options);
    } catch (const Error& error) {
      // One job that died must not cost the night the others' results.
      entry = history::unread_entry(files[place], name, read.unread.emplace_back(error.what()));
    }
    entry.commit = commit;
    entry.subject = subject;
    entry.time = time;
    entry.build = arguments.single("build").value_or("");
    entry.run = arguments.single("run").value_or("");
    entry.branch = arguments.single("branch").value_or("");
    entry.machine = arguments.single("machine").value_or(machine_of(files[place], entry.machine));
    entry.url = url;
    history::redact(entry);
  }
  if (read.unread.size() == files.size()) {
    throw Error(read.unread.front());
  }
  for (const std::string& why : read.unread) {
    std::cerr << "warning: taken as inconclusive: " << printable_lines(why) << "\n";
  }
  return read;
}

}  // namespace ulpgate::cli

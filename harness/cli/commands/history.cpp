#include <fmt/format.h>

#include <algorithm>
#include <iostream>

#include "harness/base/error.h"
#include "harness/base/strings.h"
#include "harness/base/text.h"
#include "harness/check/names.h"
#include "harness/cli/history_input.h"
#include "harness/cli/present.h"
#include "harness/history/culprits.h"
#include "harness/history/database.h"
#include "harness/history/names.h"
#include "harness/history/proposal.h"
#include "harness/report/dashboard/dashboard.h"
#include "harness/runs/secrets.h"

namespace ulpgate::cli {
namespace {

/// One branch of a database, with its alerts.
class OpenHistory {
 public:
  explicit OpenHistory(const Arguments& arguments)
      : database(database_of(arguments)), stored_(history::read_history(database)) {
    try {
      timeline = history::timeline_of(stored_, arguments.single("branch").value_or(""));
    } catch (const Error& error) {
      throw Error(database.string() + ": " + error.what());
    }
    alerts = history::alerts_of(timeline);
  }
  OpenHistory(const OpenHistory&) = delete;
  OpenHistory& operator=(const OpenHistory&) = delete;
  ~OpenHistory() = default;

  Path database;
  history::Timeline timeline;
  Alerts alerts;

 private:
  history::History stored_;
};

/// Prints the open alerts, or all as JSON.
Verdict show(const Arguments& arguments, const OpenHistory& open, const std::string& lead,
             const Path& page = {}) {
  const Verdict verdict = verdict_of(open.alerts);
  std::cout << (arguments.has("json")
                    ? json_report(open.timeline, open.alerts, verdict, page)
                    : text_report(open.alerts,
                                  lead + summary_of(open.timeline, open.alerts) + "."));
  return verdict;
}

int add(const Arguments& arguments) {
  const Path database = database_of(arguments);
  std::error_code missing;
  const bool has_history = std::filesystem::file_size(database, missing) > 0 && !missing;
  const history::History earlier =
      has_history ? history::read_history(database) : history::History();
  NewEntries read = read_new_entries(arguments, earlier.entries);
  std::erase_if(read.entries, [&](const history::Entry& entry) {
    return history::is_copy(entry, earlier.entries);
  });
  const std::size_t added = history::add_entries(database, read.entries);
  const std::size_t known = arguments.operands().size() - added;
  std::cout << (arguments.has("json")
                    ? json_of_additions(added, known, read.unread)
                    : fmt::format("Added {} to {}{}.\n",
                                  counted(static_cast<std::int64_t>(added), "file"),
                                  printable(database.string()),
                                  known == 0 ? "" : fmt::format("; it had {} already", known)));
  return exit_pass;
}

int gate(const Arguments& arguments) {
  const OpenHistory open(arguments);
  return status_of(show(arguments, open, upper_case(name_of(verdict_of(open.alerts))) + "  "));
}

int ack(const Arguments& arguments) {
  const std::string reason = stripped(arguments.single("reason").value_or(""));
  if (arguments.operands().size() != 1 || reason.empty()) {
    throw Error("name one alert by its id, and say why it is accepted with --reason TEXT");
  }
  const std::string& id = arguments.operands().front();
  const OpenHistory open(arguments);
  const auto alert = std::ranges::find_if(
      open.alerts, [&](const history::Alert& each) { return each.answers_to(id); });
  if (alert == open.alerts.end()) {
    throw Error(fmt::format("{} has no alert '{}'. `ulpgate history gate` lists the open ones.",
                            open.database.string(), id));
  }
  history::add_marks(open.database, alert->marks({.kind = "ack",
                                                  .branch = open.timeline.branch,
                                                  .text = runs::redacted(reason)}));
  show(arguments, OpenHistory(arguments), "Accepted " + id + ". That leaves ");
  return exit_pass;
}

int find_culprits(const Arguments& arguments) {
  const OpenHistory open(arguments);
  std::size_t runs = parse_whole("--max-runs", arguments.single("max-runs").value_or("60"), 1);
  for (const history::Alert& alert : open.alerts) {
    if (runs == 0 || alert.state != history::AlertState::open || alert.culprit != nullptr ||
        !alert.is_regression()) {
      continue;
    }
    const std::string command = alert.bisect_command();
    const char* why_not =
        "not bisected. That needs one step between two commits, a good one that passes, and a "
        "--run that holds no secret";
    std::cerr << printable(fmt::format("{}: {}", alert.id, command.empty() ? why_not : command))
              << "\n";
    if (std::optional<history::Mark> mark =
            command.empty() ? std::nullopt : history::bisect_alert(alert, runs)) {
      mark->branch = open.timeline.branch;
      history::add_marks(open.database, alert.marks(*mark));
    }
  }
  show(arguments, OpenHistory(arguments), "");
  return exit_pass;
}

int compare_with_base(const Arguments& arguments) {
  const Path database = database_of(arguments);
  const std::string base = arguments.single("base").value_or("");
  const std::optional<std::string> comment = arguments.single("markdown");
  history::History stored = history::read_history(database);
  NewEntries read = read_new_entries(arguments, stored.entries);
  history::Timeline timeline;
  try {
    timeline = history::timeline_with(stored, std::move(read.entries), base);
  } catch (const Error& error) {
    throw Error(database.string() + ": " + error.what());
  }
  const history::Proposal proposal = history::judge_last_night(timeline, arguments.has("partial"));
  const std::string summary = fmt::format(
      "{} series compared with {} of {}{}.", proposal.compared,
      counted(std::ssize(timeline.nights) - 1, "night"),
      timeline.branch.empty() ? "the main branch" : timeline.branch,
      proposal.fresh == 0
          ? ""
          : fmt::format(", and {} not, since they have no history there on this machine",
                        proposal.fresh));
  if (comment) {
    write_atomically(*comment, markdown_report(proposal.alerts, proposal.verdict, summary));
  }
  std::cout << (arguments.has("json")
                    ? json_report(timeline, proposal.alerts, proposal.verdict, {})
                    : text_report(proposal.alerts,
                                  upper_case(name_of(proposal.verdict)) + "  " + summary));
  return status_of(proposal.verdict);
}

int write_page(const Arguments& arguments) {
  const std::optional<std::string> folder = arguments.single("out");
  if (!folder) {
    throw Error("name the folder to write to with --out DIR");
  }
  const OpenHistory open(arguments);
  const Path page = Path(*folder) / "index.html";
  write_atomically(page, dashboard_page(open.timeline, open.alerts, open.database.filename()));
  show(arguments, open, "Wrote " + page.string() + ": ", page);
  return exit_pass;
}

}  // namespace

std::vector<Subcommand> history_commands() {
  const Option history_option = {"db", "FILE", "the history"};
  const Option branch_option = {"branch", "NAME", "the branch (default: the main one)"};
  return {
      {"history add", "Add ulpgate's reports, JUnit, or any log or benchmark, to a history",
       "FILE...",
       entry_options() +
           Options{
               branch_option,
               {"date", "DATE", "such as 2026-03-01 or 2026-03-01T02:30:00Z (default: now)"},
               {"url", "URL", "the repository's page, to link its commits (default: from origin)"},
               {"build", "CMD", "the build command, for the page's bisect commands"},
               {"run", "CMD", "the command that made this file, for the same use"}},
       "ulpgate history add check.json bench.json train.log --db nightly.db", add},
      {"history gate",
       "List a history's open alerts, and fail while one is a regression",
       "",
       {history_option, branch_option},
       "ulpgate history gate --db nightly.db",
       gate},
      {"history ack",
       "Accept an alert, so that the gate passes",
       "ID",
       {history_option, branch_option, {"reason", "TEXT", "why it is accepted"}},
       "ulpgate history ack 1a2b3c4d --db nightly.db --reason 'the price of determinism'",
       ack},
      {"history bisect",
       "Bisect each new alert, and keep its culprit for the page",
       "",
       {history_option,
        branch_option,
        {"max-runs", "N", "for all the alerts together (default: 60)"}},
       "ulpgate history bisect --db nightly.db --max-runs 40",
       find_culprits},
      {"history compare", "Compare a pull request's results with its base branch's history",
       "FILE...",
       entry_options() +
           Options{{"base", "NAME", "the base branch (default: the main one)"},
                   {"partial", "", "it is meant to run only a part of what a night does"},
                   {"markdown", "FILE", "also write the report, as a comment"}},
       "ulpgate history compare check.json train.log --db nightly.db --markdown comment.md",
       compare_with_base},
      {"dashboard",
       "Write a history as a page",
       "",
       {history_option, branch_option, {"out", "DIR", "where index.html goes"}},
       "ulpgate dashboard --db nightly.db --out site",
       write_page}};
}

}  // namespace ulpgate::cli

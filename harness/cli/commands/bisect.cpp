#include <fmt/format.h>

#include <boost/program_options/parsers.hpp>
#include <iostream>

#include "harness/base/error.h"
#include "harness/base/text.h"
#include "harness/bisect/bisection.h"
#include "harness/bisect/run/interrupt.h"
#include "harness/check/names.h"
#include "harness/cli/log_options.h"
#include "harness/report/bisect/report.h"
#include "harness/runs/secrets.h"

namespace ulpgate::cli {
namespace {

using bisect::Kind;
using bisect::Metric;

bisect::Criteria read_criteria(const Arguments& arguments) {
  bisect::Criteria criteria;
  const runs::CompareOptions options =
      read_compare_options(arguments, read_reading_options(arguments));
  const std::string name = arguments.single("metric").value_or("auto");
  if (options.goal && (name != "auto" || arguments.has("wall-clock"))) {
    throw Error(
        "--series with a direction is the metric, so it goes with no --metric or --wall-clock");
  }
  if (options.goal) {
    criteria.metrics = {Metric::crash, Metric::series};
    criteria.goal = *options.goal;
    criteria.min_change = options.min_change;
  } else if (name != "auto") {
    criteria.metrics = {Metric::exit, Metric::crash, Metric::loss, Metric::time};
    std::erase_if(criteria.metrics, [&](Metric metric) { return name_of(metric) != name; });
    if (criteria.metrics.empty()) {
      throw Error("unknown metric '" + name + "'. The metrics are auto, loss, time, crash, exit.");
    }
  }
  for (const std::string& text : arguments.list("skip-exit")) {
    const std::uint64_t status = parse_whole("--skip-exit", text, 1);
    if (status > 255) {
      throw Error("--skip-exit takes statuses from 1 to 255, not " + text);
    }
    criteria.skip_exits.insert(static_cast<int>(status));
  }
  criteria.runs_whole = arguments.has("full-runs");
  criteria.ends_at_nan = !criteria.runs_whole && criteria.seeks(Metric::loss);
  criteria.tolerance = options.tolerance;
  criteria.min_slowdown = options.min_slowdown;
  criteria.is_wall_clock = arguments.has("wall-clock");
  criteria.is_flaky = arguments.has("flaky");
  criteria.may_share_machine = arguments.has("share-machine");
  return criteria;
}

bisect::Commands read_commands(const Arguments& arguments) {
  constexpr std::uint64_t max_jobs = 1024;
  bisect::Commands commands;
  commands.build = arguments.single("build").value_or("");
  commands.run = arguments.single("run").value_or("");
  if (commands.run.empty()) {
    throw Error("give the command to judge with --run CMD");
  }
  commands.log = arguments.single("log").value_or("");
  commands.timeout = read_timeout(arguments).value_or(0);
  commands.reading = read_reading_options(arguments);
  commands.jobs =
      std::min(parse_whole("--jobs", arguments.single("jobs").value_or("1"), 1), max_jobs);
  commands.may_share_machine = arguments.has("share-machine");
  return commands;
}

void read_ends(const Arguments& arguments, bisect::Request& request) {
  const bool has_configs = arguments.has("good-config") || arguments.has("bad-config");
  request.values = arguments.list("values");
  request.kind = request.values.empty() ? Kind::commits : Kind::values;
  request.kind = has_configs ? Kind::configs : request.kind;
  for (const auto& [end, flag] : {std::pair(&request.good, has_configs ? "good-config" : "good"),
                                  {&request.bad, has_configs ? "bad-config" : "bad"}}) {
    *end = arguments.all(flag);
    if (request.kind != Kind::commits && end->size() > 1) {
      throw Error(fmt::format("--{} is given twice", flag));
    }
  }
  if ((request.kind != Kind::values && request.good.empty()) ||
      (has_configs && request.bad.empty())) {
    throw Error(
        "name the two ends: --good REV and --bad REV, --values A,B,..., or --good-config FILE and "
        "--bad-config FILE. If no commit is known to be good, use --good auto.");
  }
}

/// Refuses the options of another kind of search.
void vet_options(const Arguments& arguments, const bisect::Request& request) {
  const bool has_configs = request.kind == Kind::configs;
  const bool reaches_commits =
      request.kind == Kind::commits ||
      (!has_configs &&
       (arguments.has("repo") || arguments.has("commit-of") || arguments.has("commit-build")));
  if (request.kind != Kind::values &&
      (arguments.has("commit-of") || arguments.has("commit-build"))) {
    throw Error("--commit-of and --commit-build need --values");
  }
  std::vector<std::string> foreign;
  if (!reaches_commits) {
    foreign = {"first-parent", "path", "patch", "incremental", "worktrees", "within", "confirm"};
  }
  if (has_configs) {
    foreign.insert(foreign.end(), {"good", "bad", "values"});
  }
  for (const std::string& flag : foreign) {
    if (arguments.has(flag)) {
      throw Error(fmt::format("--{} does not go with {}", flag,
                              has_configs ? "--good-config" : "--values"));
    }
  }
}

void read_executor(const Arguments& arguments, bisect::Request& request) {
  const std::string name = arguments.single("executor").value_or("local");
  if (name != "local" && name != "slurm") {
    throw Error("unknown executor '" + name + "'. The executors are local, slurm.");
  }
  request.uses_slurm = name == "slurm";
  if (arguments.has("sbatch") && !request.uses_slurm) {
    throw Error("--sbatch needs --executor slurm");
  }
  for (const std::string& words : arguments.all("sbatch")) {
    std::ranges::move(boost::program_options::split_unix(words),
                      std::back_inserter(request.sbatch_options));
  }
}

std::pair<std::string, std::string> read_within(const Arguments& arguments) {
  const std::optional<std::string> text = arguments.single("within");
  const std::size_t dots = text.value_or("").find("..");
  if (text && (dots == std::string::npos || dots == 0 || dots + 2 == text->size())) {
    throw Error("--within takes two commits of a submodule or a pinned dependency, as FROM..TO");
  }
  return text ? std::pair(text->substr(0, dots), text->substr(dots + 2))
              : std::pair<std::string, std::string>();
}

bisect::CommandWords words_of(const Arguments& arguments) {
  const auto words = [&](const std::vector<std::string>& flags) {
    std::string text;
    for (const std::string& flag : flags) {
      for (const std::string& value : arguments.all(flag)) {
        text += " --" + flag +
                (value.empty() ? "" : (value.starts_with('-') ? "=" : " ") + shell_quoted(value));
      }
    }
    return text;
  };
  const std::vector<std::string> of_commits = {"repo", "patch", "incremental", "worktrees"};
  const std::set<std::string> of_this_call = {"fresh", "explain", "confirm", "markdown", "html"};
  const std::set<std::string> of_the_range = {
      "good",         "bad",       "values",       "good-config", "bad-config", "path",    "within",
      "first-parent", "commit-of", "commit-build", "build",       "journal",    "max-runs"};
  std::vector<std::string> all;
  std::vector<std::string> for_any;
  for (const Option& option : bisect_command().options) {
    if (!of_this_call.contains(option.name)) {
      all.push_back(option.name);
    }
    if (!of_this_call.contains(option.name) && !of_the_range.contains(option.name) &&
        std::ranges::count(of_commits, option.name) == 0) {
      for_any.push_back(option.name);
    }
  }
  const std::optional<std::string> build = arguments.single("commit-build");
  return {words(all), words(for_any), words({"build"}),
          words(of_commits) + (build ? " --build " + shell_quoted(*build) : words({"build"}))};
}

int bisect_main(const Arguments& arguments) {
  bisect::Request request;
  read_ends(arguments, request);
  vet_options(arguments, request);
  read_executor(arguments, request);
  request.repositories = arguments.all("repo");
  request.range = {arguments.has("first-parent"), arguments.files("path"), read_within(arguments)};
  request.commit_of = arguments.single("commit-of").value_or("");
  request.commit_build = arguments.single("commit-build");
  request.keeps_builds = arguments.has("keep-builds");
  request.confirms = arguments.has("confirm");
  request.words = words_of(arguments);
  request.patches = arguments.all("patch");
  request.is_incremental = arguments.has("incremental");
  request.worktrees = arguments.single("worktrees").value_or("");
  request.journal = arguments.single("journal").value_or("");
  request.start_afresh = arguments.has("fresh");
  request.explains = arguments.has("explain");
  request.commands = read_commands(arguments);
  const bisect::Criteria& criteria = request.plan.criteria = read_criteria(arguments);
  request.commands.runs_whole = criteria.runs_whole;
  request.commands.seeks_loss = criteria.seeks(Metric::loss);
  if (const std::optional<std::string> text = arguments.single("max-runs")) {
    request.plan.max_runs = parse_whole("--max-runs", *text, 1);
  }
  request.plan.tell = [](const std::string& line) {
    std::cerr << printable(runs::redacted(line)) + "\n";
  };
  const std::optional<std::string> markdown = arguments.single("markdown");
  const std::optional<std::string> page = arguments.single("html");

  bisect::catch_interrupts();
  const bisect::Result result = bisect::bisect(std::move(request));
  if (markdown) {
    write_atomically(*markdown, markdown_report(result));
  }
  if (page) {
    write_atomically(*page, html_report(result));
  }
  std::cout << (arguments.has("json") ? json_report(result) : text_report(result));
  return result.verdict == bisect::Verdict::found ? exit_pass : exit_inconclusive;
}

}  // namespace

Subcommand bisect_command() {
  return {
      "bisect",
      "Find the commit, version or settings behind a divergence, a slowdown or a crash",
      "",
      Options{{"good", "REV",
               "a commit that works, a date, or auto to go back until a run differs; if it is the "
               "newer end, the fix is found"},
              {"bad", "REV", "a commit that does not work, or a date (default: HEAD)"},
              {"run", "CMD", "the shell command to judge, run in a private worktree"},
              {"build", "CMD", "the build command; a commit that does not build is skipped"},
              {"metric", "METRIC",
               "auto (loss, time and crash), one of those, or exit (default: auto)"},
              {"log", "FILE", "read this log, written by --run, instead of its output"},
              {"skip-exit", "N,...", "exit statuses that skip a commit, besides 125"},
              {"flaky", "", "a failure may not repeat, so trust no single run"},
              {"full-runs", "", "never end a run early"},
              {"wall-clock", "", "time the whole command, in place of the steps in its log"}} +
          compare_options() + reading_options() +
          Options{
              {"repo", "[NAME=]DIR",
               "the repository (default: the current one); repeat it for several, whose ends are "
               "then NAME=REV"},
              {"first-parent", "", "take a merged branch as one commit"},
              {"path", "PATH,...", "look first at the commits that touch these"},
              {"patch", "FILE|REV", "apply this to each commit that lacks it"},
              {"incremental", "", "keep untracked files, such as a build, from commit to commit"},
              {"keep-builds", "",
               "--build writes only to its worktrees and ULPGATE_BUILD_DIR, so reuse it"},
              {"within", "FROM..TO",
               "try only these commits of a submodule or a pinned dependency"},
              {"worktrees", "DIR", "where checkouts go (default: ~/.cache/ulpgate/worktrees)"},
              {"values", "A,B,...", "search this list in place of commits, through ULPGATE_VALUE"},
              {"commit-build", "CMD",
               "go on among the commits between two values, with this build"},
              {"commit-of", "CMD", "prints the commit of ULPGATE_VALUE, if its name gives none"},
              {"good-config", "FILE",
               "search the settings in which two YAML or JSON files differ,"},
              {"bad-config", "FILE", "through ULPGATE_CONFIG"},
              {"max-runs", "N", "stop after this many runs in all"},
              {"timeout", "SECONDS", "time limit for each build and each run"},
              {"jobs", "N", "probes at once (default: 1)"},
              {"executor", "NAME", "local or slurm (default: local)"},
              {"sbatch", "OPTIONS", "for each Slurm job, such as '--gres=gpu:8 --time=30'", true},
              {"share-machine", "", "let timed probes run side by side"},
              {"journal", "DIR", "where runs are kept (default: in the git directory)"},
              {"fresh", "", "discard the journal's runs, and start over"},
              {"explain", "", "trace each culprit and its parent, to name the module"},
              {"confirm", "", "revert each culprit on the bad end, and see whether that cures it"},
              {"markdown", "FILE", "also write the report, to paste into an issue"},
              {"html", "FILE", "also write it as a page, with the measurements and the curves"}},
      "ulpgate bisect --good v1.1 --bad v1.2 --build 'pip install .' --run 'python train.py'",
      bisect_main};
}

}  // namespace ulpgate::cli

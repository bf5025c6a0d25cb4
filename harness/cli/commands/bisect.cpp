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

namespace ulpgate::cli {
namespace {

using bisect::Kind;
using bisect::Metric;

bisect::Criteria read_criteria(const Arguments& arguments) {
  bisect::Criteria criteria;
  if (const std::string name = arguments.single("metric").value_or("auto"); name != "auto") {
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
  const runs::CompareOptions options = read_compare_options(arguments);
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
  request.good = arguments.single(has_configs ? "good-config" : "good").value_or("");
  request.bad = arguments.single(has_configs ? "bad-config" : "bad").value_or("");
  request.values = arguments.list("values");
  request.kind = request.values.empty() ? Kind::commits : Kind::values;
  request.kind = has_configs ? Kind::configs : request.kind;
  if (request.kind != Kind::values && (request.good.empty() || request.bad.empty())) {
    throw Error(
        "name the two ends: --good REV and --bad REV, --values A,B,..., or --good-config FILE and "
        "--bad-config FILE");
  }
  std::vector<std::string> foreign;
  if (request.kind != Kind::commits) {
    foreign = {"first-parent", "path", "patch", "incremental", "worktrees"};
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

int bisect_main(const Arguments& arguments) {
  bisect::Request request;
  read_ends(arguments, request);
  read_executor(arguments, request);
  request.repository = arguments.single("repo").value_or(".");
  request.range = {arguments.has("first-parent"), arguments.files("path")};
  request.patches = arguments.all("patch");
  request.is_incremental = arguments.has("incremental");
  request.worktrees = arguments.single("worktrees").value_or("");
  request.journal = arguments.single("journal").value_or("");
  request.start_afresh = arguments.has("fresh");
  request.explains = arguments.has("explain");
  request.commands = read_commands(arguments);
  request.plan.criteria = read_criteria(arguments);
  if (const std::optional<std::string> text = arguments.single("max-runs")) {
    request.plan.max_runs = parse_whole("--max-runs", *text, 1);
  }
  request.plan.show = [](const bisect::Progress& progress) {
    std::cerr << describe(progress) + "\n";
  };
  const std::optional<std::string> page = arguments.single("markdown");

  bisect::catch_interrupts();
  const bisect::Result result = bisect::bisect(std::move(request));
  if (page) {
    write_atomically(*page, markdown_report(result));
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
      Options{{"good", "REV", "a commit that works; if it is the newer one, the fix is found"},
              {"bad", "REV", "a commit that does not"},
              {"run", "CMD", "the shell command to judge, run in a private worktree"},
              {"build", "CMD", "the build command; a commit that does not build is skipped"},
              {"metric", "METRIC",
               "auto (loss, time and crash), one of those, or exit (default: auto)"},
              {"log", "FILE", "read this log, written by --run, instead of its output"},
              {"skip-exit", "N,...", "exit statuses that skip a commit, besides 125"},
              {"flaky", "", "a failure may not repeat, so trust no single run"},
              {"wall-clock", "", "time the whole command, in place of the steps in its log"}} +
          compare_options() + reading_options() +
          Options{
              {"repo", "DIR", "the repository (default: the current one)"},
              {"first-parent", "", "take a merged branch as one commit"},
              {"path", "PATH,...", "look first at the commits that touch these"},
              {"patch", "FILE|REV", "apply this to each commit that lacks it"},
              {"incremental", "", "keep untracked files, such as a build, from commit to commit"},
              {"worktrees", "DIR", "where checkouts go (default: ~/.cache/ulpgate/worktrees)"},
              {"values", "A,B,...", "search this list in place of commits, through ULPGATE_VALUE"},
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
              {"markdown", "FILE", "also write the report, to paste into an issue"}},
      "ulpgate bisect --good v1.1 --bad v1.2 --build 'pip install .' --run 'python train.py'",
      bisect_main};
}

}  // namespace ulpgate::cli

#include "harness/bisect/reasons.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "harness/base/text.h"
#include "harness/bisect/difference.h"
#include "harness/bisect/run/job.h"

namespace ulpgate::bisect {
namespace {

std::string quote(const Record& record) {
  return fmt::format(
      "Its log is {}{}{}", (record.folder / (record.has_run() ? run_log : build_log)).string(),
      record.last_words.empty() ? ", and is empty." : ", and ends:\n", record.last_words);
}

std::string why_unusable(const Record& record, const std::string& end, const Criteria& criteria) {
  if (record.status <= Status::not_built && lacks_program(record.ending)) {
    return fmt::format(
        "{} could not start a program at {}. Install it, or give its full path: a worktree holds "
        "only committed files. {}",
        record.has_run() ? "--run" : "--build", end, quote(record));
  }
  if (is_untestable(record, criteria)) {
    return fmt::format("{} {}. Fix that, apply a fix with --patch, or choose another end. {}", end,
                       how_it_ended(record), quote(record));
  }
  if (criteria.seeks(Metric::series)) {
    return fmt::format(
        "--run printed no {} at {}{}\nUse --log if it writes to a file, or --loss-pattern to point "
        "at the number.",
        criteria.goal.name, end,
        record.unread.empty() ? ". " + quote(record) : ": " + record.unread);
  }
  const bool seeks_one = criteria.metrics.size() == 1;
  return fmt::format(
      "--run printed no {} at {}{}\nUse --log if it writes to a file, --loss-pattern or "
      "--time-pattern to point at the number, --wall-clock to time the whole command, or --metric "
      "exit to go by its status.",
      seeks_one ? name_of(criteria.metrics.front()) : "metric (no loss, time or crash)", end,
      record.unread.empty() ? ". " + quote(record) : ": " + record.unread);
}

}  // namespace

std::string why_stopped(const Space& space, const Outcome& outcome, const Criteria& criteria) {
  if (outcome.witness == nullptr) {
    return outcome.stop == Stop::interrupted
               ? "Interrupted. Run the same command to resume."
               : fmt::format(
                     "Stopped at {}. Run the same command with a higher --max-runs to resume.",
                     outcome.max_runs ? fmt::format("--max-runs {}", *outcome.max_runs)
                                      : "the default run limit");
  }
  const Record& record = *outcome.witness;
  const bool is_good = record.subject == space.subjects[outcome.trials.good];
  const std::string end = fmt::format("the {} end", is_good ? "good" : "bad");
  switch (outcome.stop) {
    case Stop::both_fail:
      return fmt::format(
          "Both ends fail in the same way: each {}. So the good end is bad too, or this is a "
          "broken set-up. {}",
          how_it_ended(record), quote(record));
    case Stop::stopped_working:
      return fmt::format(
          "Probes that worked before now fail, so the set-up has broken: the last probe {}. Fix "
          "that, then run the same command to resume. {}",
          how_it_ended(record), quote(record));
    case Stop::nothing_builds:
      return "None of the five that were tried would build. " + quote(record);
    case Stop::resumes:
      return "--run does not start from the beginning when rerun, so it seems to resume from "
             "its own checkpoint. Have it remove that first, or write to a new folder each time. "
             "If it removes that last, pass --full-runs. " +
             quote(record);
    case Stop::good_fails:
      return fmt::format("The good end {}, and the bad end did not. Are they swapped? {}",
                         how_it_ended(record), quote(record));
    case Stop::ends_fail:
      return is_good ? fmt::format("Both ends fail, each in its own way. The good end {}. {}",
                                   how_it_ended(record), quote(record))
                     : fmt::format("The bad end {}, so it has no {}. Try --metric auto. {}",
                                   how_it_ended(record), name_of(criteria.metrics.front()),
                                   quote(record));
    default:
      return why_unusable(record, end, criteria);
  }
}

std::string why_same(const Finding& finding, const Trials& trials) {
  const NextStep& next_step = finding.next_step;
  if (finding.measured.is_harmless && finding.changes.empty()) {
    return "The ends' losses differ by no more than rounding. --exact looks for any change.";
  }
  if (finding.measured.evidence.is_binary) {
    const auto failures =
        std::ranges::count(finding.measured.evidence.readings, 1.0, &Reading::value);
    if (failures > 0) {
      return fmt::format(
          "The bad end is not clearly worse than the good one by {}: {} failed in total.",
          name_of(finding.metric), counted(failures, "run"));
    }
    return fmt::format("The bad end {} in {}. If it fails rarely, try --flaky.",
                       finding.metric == Metric::crash ? "did not crash" : "passed",
                       counted(std::ssize(trials.at(trials.bad)), "run"));
  }
  if (finding.metric == Metric::loss) {
    return finding.changes.empty() ? "The ends' losses do not differ beyond their noise."
                                   : "No commit makes the loss worse.";
  }
  if (finding.metric == Metric::series) {
    return fmt::format(
        "The bad end's {} is {:.2f}% {} than the good end's, and at most {:.2f}% worse.",
        finding.measured.subject, 100 * std::abs(next_step.change),
        next_step.change > 0 ? "worse" : "better", 100 * std::max(next_step.largest_change, 0.0));
  }
  return fmt::format("The bad end takes {:.3f} times the good end's time{}.",
                     std::exp(next_step.change),
                     next_step.largest_change <= next_step.change
                         ? ""
                         : fmt::format(", and at most {:.3f}", std::exp(next_step.largest_change)));
}

std::string why_ambiguous(const Space& space, const Finding& finding, const Suspect& suspect) {
  std::set<std::string> repositories;
  for (const Node node : suspect.nodes) {
    repositories.insert(space.labels[node].repo);
  }
  return fmt::format(
      "By {}, the culprit is one of {}, which cannot be told apart since {}",
      name_of(finding.metric), counted(std::ssize(suspect.nodes), "candidate"),
      repositories.size() > 1
          ? "it takes both repositories' commits to run at all."
          : "those between were skipped. If one fix would let them run, apply it with --patch.");
}

std::string why_undecided(const Finding& finding) {
  if (!finding.measured.doubt.empty()) {
    return finding.measured.doubt;
  }
  const bool is_time = finding.metric == Metric::time;
  return fmt::format(
      "The runs are too noisy to show a regression in {}, or to rule out one of {:.1f}%. {}",
      name_of(finding.metric), 100 * std::expm1(finding.next_step.largest_change),
      is_time ? "Use a quieter machine or longer runs, or raise --min-slowdown."
              : "Fix the seed, or run longer.");
}

}  // namespace ulpgate::bisect

#include "harness/bisect/result.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "harness/base/text.h"
#include "harness/bisect/run/job.h"
#include "harness/results/coverage.h"
#include "harness/runs/statistics.h"

namespace ulpgate::bisect {
namespace {

std::string how_it_ended(const Record& record) {
  switch (record.status) {
    case Status::not_checked_out:
      return "could not be checked out";
    case Status::not_built:
      return "did not build";
    case Status::timed_out:
      return "timed out";
    case Status::ran:
      break;
  }
  return record.run.crash
             ? "crashed with " + record.run.crash->type + ": " + record.run.crash->message
             : describe(record.ending);
}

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
  const bool seeks_one = criteria.metrics.size() == 1;
  return fmt::format(
      "--run printed no {} at {}{}\nUse --log if it writes to a file, --loss-pattern or "
      "--time-pattern to point at the number, --wall-clock to time the whole command, or --metric "
      "exit to go by its status.",
      seeks_one ? name_of(criteria.metrics.front()) : "metric (no loss, time or crash)", end,
      record.unread.empty() ? ". " + quote(record) : ": " + record.unread);
}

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
          "Both ends fail in the same way, so this is a broken set-up and not a regression: each "
          "{}. {}",
          how_it_ended(record), quote(record));
    case Stop::stopped_working:
      return fmt::format(
          "Probes that worked before now fail, so the set-up has broken: the last probe {}. Fix "
          "that, then run the same command to resume. {}",
          how_it_ended(record), quote(record));
    case Stop::resumes:
      return "--run does not start from the beginning when rerun, so it seems to resume from "
             "its own checkpoint. Have it remove that first, or write to a new folder each time. " +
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
  return fmt::format("The bad end takes {:.3f} times the good end's time{}.",
                     std::exp(next_step.change),
                     next_step.largest_change <= next_step.change
                         ? ""
                         : fmt::format(", and at most {:.3f}", std::exp(next_step.largest_change)));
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

Culprit culprit_of(const Space& space, const Trials& trials, const Finding& finding,
                   const Suspect& suspect) {
  const Node node = suspect.nodes.front();
  Culprit culprit{finding.metric, suspect.confidence, space.labels[node], node};
  culprit.is_failure = finding.measured.evidence.is_binary;
  culprit.benchmarks = finding.measured.subject;
  culprit.is_count = trials.at(trials.good).back()->run.has_counts();
  culprit.effect = suspect.size;
  if (finding.metric == Metric::time) {
    culprit.effect = std::exp(space.seeks_fix ? -suspect.size : suspect.size);
  } else if (!culprit.is_failure) {
    culprit.effect = std::min(suspect.size / finding.next_step.change, 1.0);
  }
  // Of a flaky command, a run that failed is set beside runs that passed.
  const auto typical = [&](Node at, bool is_bad) {
    std::vector<const Record*> records = trials.at(at);
    std::erase_if(records, [&](const Record* record) {
      const bool fails = !signature_of(*record, finding.metric).empty();
      return !record->has_run() || fails != (is_bad && finding.metric <= Metric::crash);
    });
    return records;
  };
  const std::vector<Node>& parents = space.graph.parents[node];
  culprit.subject = space.subjects[node];
  if (!parents.empty()) {
    culprit.parent = space.subjects[parents.front()];
  }
  const std::vector<const Record*> own = typical(node, !space.seeks_fix);
  const std::vector<const Record*> before =
      parents.empty() ? std::vector<const Record*>() : typical(parents.front(), space.seeks_fix);
  if (own.empty() || before.empty()) {
    return culprit;
  }
  culprit.log = own.back()->folder / run_log;
  culprit.crash = (space.seeks_fix ? before : own).back()->run.crash;
  std::vector<runs::Run> baselines;
  std::ranges::transform(before, std::back_inserter(baselines), &Record::run);
  culprit.changes = runs::changes_between(baselines, own.back()->run);
  return culprit;
}

Measurement measurement_of(const Space& space, const Outcome& outcome, Node node) {
  Measurement row{space.labels[node]};
  row.is_good_end = node == outcome.trials.good;
  row.is_bad_end = node == outcome.trials.bad;
  std::vector<double> losses;
  for (const Record* record : outcome.trials.at(node)) {
    row.folders.push_back(record->folder);
    row.runs += record->has_run() ? 1 : 0;
    row.failures += record->has_run() && !signature_of(*record, Metric::crash).empty() ? 1 : 0;
    if (const runs::Run& run = record->run; run.has_loss()) {
      losses.push_back((run.loss.empty() ? run.val_loss : run.loss).back().value);
    }
  }
  row.loss = losses.empty() ? std::nullopt : std::optional(runs::mean(losses));
  bool is_skipped = !outcome.findings.empty();
  for (const Finding& finding : outcome.findings) {
    const std::vector<double> values = finding.measured.evidence.values_at(node);
    is_skipped = is_skipped && values.empty();
    if (finding.metric == Metric::time && !values.empty()) {
      row.time = std::exp(runs::mean(values) -
                          runs::mean(finding.measured.evidence.values_at(outcome.trials.good)));
    }
  }
  if (const Record& last = *outcome.trials.at(node).back(); is_skipped || !last.has_run()) {
    const bool is_silent = last.has_run() && signature_of(last, Metric::crash).empty();
    row.skipped = is_silent ? "printed no metric" : how_it_ended(last);
  }
  return row;
}

void add_candidates(Result& result, const Space& space, std::vector<Node> nodes) {
  std::ranges::sort(nodes);
  for (const Node node : nodes) {
    if (std::ranges::count(result.candidates, space.labels[node].id, &Label::id) == 0) {
      result.candidates.push_back(space.labels[node]);
    }
  }
}

void add_finding(Result& result, const Space& space, const Trials& trials, const Finding& finding) {
  const NextStep& next_step = finding.next_step;
  double explained = 0;
  for (const Suspect& suspect : next_step.suspects) {
    explained += suspect.size;
    if (suspect.nodes.size() == 1) {
      result.culprits.push_back(culprit_of(space, trials, finding, suspect));
    } else {
      add_candidates(result, space, suspect.nodes);
      result.notes.push_back(fmt::format(
          "By {}, the culprit is one of {}, which cannot be told apart since those between were "
          "skipped. If one fix would let them run, apply it with --patch.",
          name_of(finding.metric), counted(std::ssize(suspect.nodes), "candidate")));
    }
  }
  for (const LossChange& change : finding.changes) {
    result.other_changes.push_back({space.labels[change.node], change});
    if (change.may_be_worse) {
      result.notes.push_back(
          fmt::format("{:.12} makes the loss worse by more than the usual noise, but by too little "
                      "to be sure. Compare it with its parent over several seeds.",
                      space.labels[change.node].id));
    }
  }
  if (next_step.stage == Stage::undecided) {
    result.notes.push_back(why_undecided(finding));
  } else if (next_step.stage == Stage::searching) {
    add_candidates(result, space, next_step.candidates);
  } else if (next_step.stage == Stage::spread) {
    result.notes.push_back(fmt::format(
        "The ends differ in {}, but by many small steps, of which none is large enough to name.",
        name_of(finding.metric)));
  } else if (next_step.stage == Stage::done && !finding.measured.evidence.is_binary &&
             explained < 0.7 * next_step.change) {
    result.notes.push_back(fmt::format("This explains {:.0f}% of the ends' difference in {}.",
                                       100 * explained / next_step.change,
                                       name_of(finding.metric)));
  }
}

Verdict verdict_of(const Outcome& outcome, const Result& result) {
  if (outcome.stop == Stop::both_fail || outcome.stop == Stop::good_fails) {
    return Verdict::no_regression;
  }
  if (outcome.stop != Stop::finished || outcome.findings.empty()) {
    return Verdict::inconclusive;
  }
  if (!result.candidates.empty()) {
    return Verdict::ambiguous;
  }
  if (!result.culprits.empty()) {
    return Verdict::found;
  }
  Coverage coverage;
  for (const Finding& finding : outcome.findings) {
    const bool is_ruled_out = finding.next_step.stage == Stage::same &&
                              std::ranges::none_of(finding.changes, &LossChange::may_be_worse);
    coverage.add(is_ruled_out ? ulpgate::Verdict::pass : ulpgate::Verdict::inconclusive);
  }
  return ulpgate::verdict_of(coverage) == ulpgate::Verdict::pass ? Verdict::no_regression
                                                                 : Verdict::inconclusive;
}

}  // namespace

Result result_of(const Space& space, const Outcome& outcome, const Criteria& criteria) {
  Result result;
  result.seeks_fix = space.seeks_fix;
  result.range = space.graph.candidates();
  if (outcome.stop != Stop::finished) {
    result.notes.push_back(why_stopped(space, outcome, criteria));
  } else if (outcome.findings.empty()) {
    result.notes.emplace_back("The ends' logs have nothing in common to compare.");
  }
  for (const Finding& finding : outcome.findings) {
    add_finding(result, space, outcome.trials, finding);
  }
  result.verdict = verdict_of(outcome, result);
  if (result.verdict == Verdict::no_regression) {
    for (const Finding& finding : outcome.findings) {
      result.notes.push_back(why_same(finding, outcome.trials));
    }
  }
  std::set<Node> tried;
  std::map<std::string, std::int64_t> remarks;
  for (const Trial& trial : outcome.trials.all) {
    if (tried.insert(trial.node).second && !trial.record->remark.empty()) {
      ++remarks[trial.record->remark];
    }
  }
  for (const Node node : tried) {
    result.measurements.push_back(measurement_of(space, outcome, node));
  }
  for (const auto& [remark, count] : remarks) {
    result.notes.push_back(
        fmt::format("At {} {}, so it was left out there.", counted(count, "commit"), remark));
  }
  return result;
}

}  // namespace ulpgate::bisect

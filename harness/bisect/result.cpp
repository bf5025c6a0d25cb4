#include "harness/bisect/result.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "harness/base/error.h"
#include "harness/base/text.h"
#include "harness/bisect/early/cutoff.h"
#include "harness/bisect/reasons.h"
#include "harness/bisect/run/journal.h"
#include "harness/results/coverage.h"
#include "harness/runs/statistics.h"

namespace ulpgate::bisect {
namespace {

/// Other culprits may have slowed the others.
void narrow_benchmarks(const std::vector<std::string>& rows,
                       const std::vector<const Record*>& before,
                       const std::vector<const Record*>& after, Culprit& culprit) {
  const auto log_time = [](const std::vector<const Record*>& records, const std::string& row) {
    std::vector<double> logs;
    std::ranges::transform(records, std::back_inserter(logs),
                           [&](const Record* each) { return log_time_of(each->run, row); });
    return runs::mean(logs);
  };
  std::vector<std::string> own;
  std::vector<double> changes;
  for (const std::string& row : rows) {
    if (const double change = log_time(after, row) - log_time(before, row);
        change / std::log(culprit.effect) > 0.25) {
      own.push_back(row);
      changes.push_back(change);
    }
  }
  if (!own.empty() && own.size() < rows.size()) {
    culprit.benchmarks = join(own);
    culprit.effect = std::exp(runs::mean(changes));
    culprit.difference.change = culprit.effect - 1;
  }
}

Culprit culprit_of(const Space& space, const Trials& trials, const Finding& finding,
                   const Suspect& suspect, const Criteria& criteria) {
  const Node node = suspect.nodes.front();
  Culprit culprit{finding.metric, suspect.confidence, space.labels[node], node};
  culprit.is_failure = finding.measured.evidence.is_binary;
  culprit.benchmarks = finding.metric == Metric::time ? finding.measured.subject : "";
  culprit.regression = regression_at(space, finding, suspect);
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
    if (std::ranges::any_of(records, &Record::is_whole)) {
      std::erase_if(records, [](const Record* record) { return !record->is_whole(); });
    }
    return records;
  };
  const std::vector<Node>& parents = space.graph.parents[node];
  culprit.subject = space.subjects[node];
  if (!parents.empty()) {
    culprit.parent = space.subjects[parents.front()];
    culprit.difference = difference_between(parents.front(), node, trials, finding, criteria);
  }
  if (finding.metric == Metric::time) {
    culprit.difference.change = culprit.effect - 1;
  }
  const std::vector<const Record*> own = typical(node, !space.seeks_fix);
  const std::vector<const Record*> before =
      parents.empty() ? std::vector<const Record*>() : typical(parents.front(), space.seeks_fix);
  if (own.empty() || before.empty()) {
    return culprit;
  }
  narrow_benchmarks(finding.measured.benchmarks, before, own, culprit);
  culprit.log = own.back()->folder / run_log;
  culprit.parent_log = before.back()->folder / run_log;
  culprit.crash = (space.seeks_fix ? before : own).back()->run.crash;
  std::vector<runs::Run> baselines;
  std::ranges::transform(before, std::back_inserter(baselines), &Record::run);
  culprit.changes = runs::changes_between(baselines, own.back()->run);
  // A run that was ended lacks the lines that the other prints at its close.
  std::erase_if(culprit.changes, [&](const runs::Change& change) {
    return (change.candidate.empty() && own.back()->cut != Cut::none) ||
           (change.baseline.empty() && before.back()->cut != Cut::none);
  });
  return culprit;
}

/// The loss and the series of each run, at a step that most of them reach.
void add_levels(const Outcome& outcome, const Criteria& criteria, Measurement& row) {
  for (const Finding& finding : outcome.findings) {
    if (finding.metric != Metric::time && finding.metric > Metric::crash &&
        !finding.has_left_horizon && !finding.measured.evidence.is_binary) {
      row.step = finding.horizon;
    }
  }
  for (const Record* record : outcome.trials.at(row.place)) {
    const bool has_curve = record->run.has_loss() || !record->run.metric.empty();
    if (!has_curve) {
      continue;
    }
    const runs::Curve& whole = record->run.progress();
    row.curve = whole.size() > row.curve.size() ? whole : row.curve;
    if (!record->is_whole() && (!row.step || whole.back().step < *row.step) &&
        std::isfinite(whole.back().value)) {
      continue;
    }
    const runs::Run run = row.step ? first_steps_of(*record, *row.step).run : record->run;
    if (run.has_loss()) {
      row.losses.push_back(run.progress().back().value);
    } else if (!run.metric.empty()) {
      row.figures.push_back(criteria.goal.figure_of(run.metric));
    }
  }
}

Measurement measurement_of(const Space& space, const Outcome& outcome, const Criteria& criteria,
                           Node node) {
  Measurement row{space.labels[node]};
  row.place = node;
  row.is_good_end = node == outcome.trials.good;
  row.is_bad_end = node == outcome.trials.bad;
  for (const Record* record : outcome.trials.at(node)) {
    row.folders.push_back(record->folder);
    row.runs += record->has_run() ? 1 : 0;
    row.failures += record->has_run() && !signature_of(*record, Metric::crash).empty() ? 1 : 0;
  }
  add_levels(outcome, criteria, row);
  bool is_skipped = !outcome.findings.empty();
  for (const Finding& finding : outcome.findings) {
    const std::vector<double> values = finding.measured.evidence.values_at(node);
    is_skipped = is_skipped && values.empty();
    const double good = runs::mean(finding.measured.evidence.values_at(outcome.trials.good));
    for (const double value : finding.metric == Metric::time ? values : std::vector<double>()) {
      row.times.push_back(std::exp(value - good));
    }
  }
  if (const Record& last = *outcome.trials.at(node).back();
      (is_skipped && last.is_whole()) || !last.has_run()) {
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

void add_finding(Result& result, const Space& space, const Trials& trials, const Finding& finding,
                 const Criteria& criteria) {
  const NextStep& next_step = finding.next_step;
  double explained = 0;
  for (const Suspect& suspect : next_step.suspects) {
    explained += suspect.size;
    if (suspect.nodes.size() == 1) {
      result.culprits.push_back(culprit_of(space, trials, finding, suspect, criteria));
    } else {
      add_candidates(result, space, suspect.nodes);
      result.notes.push_back(why_ambiguous(space, finding, suspect));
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
  result.stop = outcome.stop;
  result.series = criteria.goal.name;
  result.ends_are_alike = outcome.stop == Stop::both_fail ||
                          (outcome.stop == Stop::finished &&
                           std::ranges::all_of(outcome.findings, [](const Finding& each) {
                             return each.next_step.stage <= Stage::same;
                           }));
  result.range = space.graph.candidates();
  if (outcome.stop != Stop::finished) {
    result.notes.push_back(why_stopped(space, outcome, criteria));
  } else if (outcome.findings.empty()) {
    result.notes.emplace_back("The ends' logs have nothing in common to compare.");
  }
  for (const Finding& finding : outcome.findings) {
    add_finding(result, space, outcome.trials, finding, criteria);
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
    result.measurements.push_back(measurement_of(space, outcome, criteria, node));
  }
  for (const auto& [remark, count] : remarks) {
    result.notes.push_back(
        fmt::format("At {} {}, so it was left out there.", counted(count, "commit"), remark));
  }
  return result;
}

Result conclude(const Space& space, const Outcome& outcome, const Criteria& criteria) {
  Result result = result_of(space, outcome, criteria);
  if (outcome.witness != nullptr) {
    for (const Trial& trial : outcome.trials.all) {
      const bool has_failed = is_untestable(*trial.record, criteria) ||
                              !signature_of(*trial.record, Metric::crash).empty();
      if (has_failed || !trial.record->unread.empty() || outcome.stop == Stop::resumes) {
        Journal::set_aside(trial.record->folder);
      }
    }
  }
  if (outcome.stop == Stop::unusable_end || outcome.stop == Stop::stopped_working ||
      outcome.stop == Stop::resumes) {
    throw Error(result.notes.front());
  }
  return result;
}

std::optional<double> Measurement::time() const {
  std::vector<double> logs;
  std::ranges::transform(times, std::back_inserter(logs),
                         [](double each) { return std::log(each); });
  return logs.empty() ? std::nullopt : std::optional(std::exp(runs::mean(logs)));
}

void Culprit::inherit(const Culprit& other) {
  confidence *= other.confidence;
  effect *= metric != Metric::time && !is_failure ? other.effect : 1;
  partners.insert(partners.end(), other.partners.begin(), other.partners.end());
}

void absorb(Result further, const std::string& title, Result& result) {
  for (Measurement& row : further.measurements) {
    row.search = row.search.empty() ? title : row.search;
    row.is_good_end = row.is_bad_end = false;
    result.measurements.push_back(std::move(row));
  }
  std::ranges::move(further.culprits, std::back_inserter(result.culprits));
  std::ranges::move(further.other_changes, std::back_inserter(result.other_changes));
  std::ranges::move(further.candidates, std::back_inserter(result.candidates));
  std::ranges::move(further.notes, std::back_inserter(result.notes));
  if (further.stop == Stop::interrupted || further.stop == Stop::out_of_runs ||
      further.stop == Stop::stopped_working || further.stop == Stop::resumes) {
    result.stop = further.stop;
    result.verdict = Verdict::inconclusive;
  } else if (result.verdict == Verdict::found && further.verdict == Verdict::ambiguous) {
    result.verdict = Verdict::ambiguous;
  }
}

void note_stop(Stop why, const Plan& plan, Result& result) {
  if (std::exchange(result.stop, why) != why) {
    result.notes.push_back(why_stopped({}, {why, nullptr, {}, {}, plan.max_runs}, plan.criteria));
  }
  result.verdict = Verdict::inconclusive;
}

}  // namespace ulpgate::bisect

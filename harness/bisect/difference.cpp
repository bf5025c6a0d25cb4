#include "harness/bisect/difference.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "harness/runs/statistics.h"

namespace ulpgate::bisect {
namespace {

/// Those that show the metric, the longest first.
std::vector<const runs::Run*> runs_with_curves(const Trials& trials, Node node, Metric metric) {
  std::vector<const runs::Run*> found;
  for (const Record* record : trials.at(node)) {
    if (!record->run.progress().empty() &&
        (metric <= Metric::crash || !ends_too_soon(*record, metric))) {
      found.push_back(&record->run);
    }
  }
  std::ranges::stable_sort(found, std::greater(), [](auto* run) { return run->progress().size(); });
  return found;
}

std::optional<runs::Step> first_unequal_step(const runs::Run& first, const runs::Run& second) {
  const runs::Aligned aligned = runs::align({&first.progress()}, second.progress());
  const auto found = std::ranges::find_if(aligned.gap, [](double gap) { return gap != 0; });
  return found == aligned.gap.end()
             ? std::nullopt
             : std::optional(aligned.steps[static_cast<std::size_t>(found - aligned.gap.begin())]);
}

/// Whether some node has run twice, and each that has gave the same curve.
bool repeats_exactly(const Trials& trials, Metric metric) {
  bool has_repeat = false;
  for (const Trial& trial : trials.all) {
    const std::vector<const runs::Run*> all = runs_with_curves(trials, trial.node, metric);
    if (all.size() > 1 && first_unequal_step(*all[0], *all[1])) {
      return false;
    }
    has_repeat = has_repeat || all.size() > 1;
  }
  return has_repeat;
}

Difference difference_of_losses(const runs::Run& before, const runs::Run& after,
                                const Criteria& criteria) {
  const runs::LossVerdict verdict = runs::judge_loss({before}, after, criteria.tolerance);
  const runs::Aligned& aligned = verdict.aligned;
  Difference difference{.first_step = verdict.first_step};
  if (aligned.size() > 0 && (!is_broken(verdict) || verdict.cause == runs::LossCause::tolerance)) {
    const runs::Window last{aligned.size() - (aligned.size() + 9) / 10, aligned.size()};
    difference.before = runs::mean(last.of(aligned.baseline));
    difference.after = runs::mean(last.of(aligned.candidate));
  }
  return difference;
}

double mean_figure(std::vector<const runs::Run*> all, const runs::Goal& goal) {
  const std::size_t longest = all.front()->metric.size();
  std::erase_if(all, [&](const runs::Run* run) { return run->metric.size() < longest; });
  std::vector<double> figures;
  std::ranges::transform(all, std::back_inserter(figures),
                         [&](const runs::Run* run) { return goal.figure_of(run->metric); });
  return runs::mean(figures);
}

}  // namespace

Difference difference_between(Node before, Node after, const Trials& trials, const Finding& finding,
                              const Criteria& criteria) {
  const Metric metric = finding.metric;
  const Evidence& evidence = finding.measured.evidence;
  Difference difference;
  if (metric == Metric::time) {
    difference.change =
        std::expm1(runs::mean(evidence.values_at(after)) - runs::mean(evidence.values_at(before)));
    return difference;
  }
  if (metric <= Metric::crash) {
    for (const Record* record :
         trials.at(evidence.seeks_fix() == (before < after) ? before : after)) {
      if (!signature_of(*record, metric).empty() && !record->run.progress().empty()) {
        difference.first_step = record->run.progress().back().step;
      }
    }
    return difference;
  }
  const std::vector<const runs::Run*> firsts = runs_with_curves(trials, before, metric);
  const std::vector<const runs::Run*> seconds = runs_with_curves(trials, after, metric);
  if (firsts.empty() || seconds.empty()) {
    return difference;
  }
  if (metric == Metric::loss) {
    difference = difference_of_losses(*firsts.front(), *seconds.front(), criteria);
  } else {
    difference.before = mean_figure(firsts, criteria.goal);
    difference.after = mean_figure(seconds, criteria.goal);
    difference.unit = seconds.front()->unit;
  }
  if (difference.before && difference.after && *difference.before != 0) {
    difference.change = (*difference.after - *difference.before) / std::abs(*difference.before);
  }
  if (!evidence.is_binary && firsts.front()->progress().size() > 1 &&
      repeats_exactly(trials, metric)) {
    difference.first_step = first_unequal_step(*firsts.front(), *seconds.front());
  }
  return difference;
}

std::string describe(const Difference& difference) {
  std::string text;
  if (difference.change && std::isfinite(*difference.change)) {
    const double change = *difference.change;
    text = change > 9
               ? fmt::format("{:.0f} times as high", 1 + change)
               : fmt::format("{:.3g}% {}", 100 * std::abs(change), change < 0 ? "lower" : "higher");
  }
  if (difference.before && difference.after) {
    const std::string levels =
        fmt::format("{:.6g} to {:.6g}{}{}", *difference.before, *difference.after,
                    difference.unit.empty() ? "" : " ", difference.unit);
    text += text.empty() ? "from " + levels : " (" + levels + ")";
  }
  if (difference.first_step) {
    text += fmt::format("{}from step {} on", text.empty() ? "" : ", ", *difference.first_step);
  }
  return text;
}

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

}  // namespace ulpgate::bisect

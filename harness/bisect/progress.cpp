#include "harness/bisect/progress.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "harness/base/text.h"
#include "harness/bisect/difference.h"
#include "harness/runs/statistics.h"

namespace ulpgate::bisect {
namespace {

std::string rough_time(double seconds) {
  if (seconds < 100) {
    return fmt::format("{:.{}f} s", seconds, seconds < 10 ? 1 : 0);
  }
  return seconds < 6000 ? fmt::format("{:.0f} min", seconds / 60)
                        : fmt::format("{:.1f} h", seconds / 3600);
}

std::string title_of(const Finding& finding) {
  return finding.metric == Metric::series ? finding.measured.subject
                                          : std::string(name_of(finding.metric));
}

/// Where the node's latest reading lies between the ends'. Empty if it has none.
std::string reading_at(Node node, const Finding& finding) {
  const Evidence& evidence = finding.measured.evidence;
  const std::vector<double> values = evidence.values_at(node);
  if (values.empty() || finding.next_step.stage < Stage::searching) {
    return "";
  }
  const double gap = values.back() - runs::mean(evidence.values_at(evidence.good));
  const double share = evidence.is_binary ? values.back() : gap / finding.next_step.change;
  const std::string text =
      fmt::format("{} looks {}", title_of(finding), share < 0.5 ? "good" : "bad");
  if (finding.metric == Metric::time) {
    return text + fmt::format(" ({:.3f}x)", std::exp(gap));
  }
  return evidence.is_binary
             ? text
             : text + fmt::format(" ({}% of the ends' gap)", std::lround(100 * share));
}

std::string summary_of(const Trial& trial, const std::vector<Finding>& findings) {
  const Record& record = *trial.record;
  std::vector<std::string> parts;
  for (const Finding& finding : findings) {
    const bool counts =
        record.is_whole() || (finding.horizon && !finding.has_left_horizon &&
                              record.run.progress().back().step >= *finding.horizon);
    parts.push_back(counts ? reading_at(trial.node, finding) : "");
  }
  std::erase(parts, "");
  if (!record.has_run() || !signature_of(record, Metric::crash).empty()) {
    parts.push_back(how_it_ended(record).substr(0, 120));
  } else if (parts.empty() && (record.run.has_loss() || !record.run.metric.empty())) {
    parts.push_back(fmt::format("last {} {:.6g}",
                                record.run.has_loss() ? "loss" : record.run.series,
                                record.run.progress().back().value));
  }
  return (parts.empty() ? "finished" : join(parts)) + "; " + cost_of(record);
}

}  // namespace

std::string cost_of(const Record& record) {
  std::string text = rough_time(record.seconds);
  if (record.has_run() && record.build_seconds >= 1) {
    text += " after a build of " + rough_time(record.build_seconds);
  }
  if (record.cut != Cut::none && !record.run.progress().empty()) {
    text += fmt::format(", ended {} step {}", record.cut == Cut::at_step ? "at" : "for its NaN at",
                        record.run.progress().back().step);
  }
  return text;
}

void Progress::tell_results(const Outcome& outcome) {
  const std::deque<Record>& records = prober_.records();
  const bool has_news = told_ < records.size();
  for (; told_ < records.size(); ++told_) {
    const auto trial = std::ranges::find(outcome.trials.all, &records[told_], &Trial::record);
    if (trial != outcome.trials.all.end()) {
      plan_.tell(fmt::format("  {}: {}", short_id(space_.labels[trial->node]),
                             summary_of(*trial, outcome.findings)));
    }
  }
  for (const Finding& finding : outcome.findings) {
    if (finding.next_step.stage < Stage::searching || plan_.is_scouting ||
        !regressed_.insert(finding.metric).second || !has_news) {
      continue;
    }
    const Evidence& evidence = finding.measured.evidence;
    const std::string size = describe(
        difference_between(evidence.good, evidence.bad, outcome.trials, finding, plan_.criteria));
    plan_.tell(fmt::format(
        "The ends differ in {}{}{}{}.{}", title_of(finding), size.empty() ? "" : ": ", size,
        finding.measured.benchmarks.empty() ? ""
                                            : fmt::format(", in {:.200}", finding.measured.subject),
        finding.horizon && !finding.has_left_horizon
            ? fmt::format(" Runs up to step {} show it.", *finding.horizon)
            : ""));
  }
}

std::string Progress::why_more(const Finding& finding) const {
  const NextStep& step = finding.next_step;
  if (!last_ || step.candidates.size() <= last_->next_step.candidates.size()) {
    return "";
  }
  if (finding.metric != last_->metric) {
    return "the search goes on to " + title_of(finding);
  }
  if (finding.has_left_horizon && !last_->has_left_horizon) {
    return "whole runs do not bear out what the first steps showed, so all runs are whole from now "
           "on";
  }
  if (finding.changes.size() > last_->changes.size()) {
    return short_id(space_.labels[finding.changes.back().node]) +
           " moves the loss, but is no culprit";
  }
  if (step.suspects.size() > last_->next_step.suspects.size()) {
    return "one culprit is found, and it explains only a part of the gap";
  }
  return finding.measured.evidence.is_binary
             ? "the last run contradicts an earlier one, so the failure may be flaky"
             : "the last run does not fit the earlier ones, by noise or by a second change";
}

double Progress::seconds_left(const Finding& finding) const {
  std::array<std::vector<double>, 2> by_wholeness;
  std::vector<double> builds;
  for (const Record& record : prober_.records()) {
    builds.push_back(record.build_seconds);
    if (record.has_run()) {
      by_wholeness.at(record.is_whole() ? 1 : 0).push_back(record.seconds);
    }
  }
  const double whole = runs::mean(by_wholeness[1]);
  const double count = finding.next_step.expected_runs;
  const bool is_short = finding.horizon && !finding.has_left_horizon && !by_wholeness[0].empty();
  const double checks = finding.metric == Metric::time ? 0 : std::min(count, 2.0);
  const double running =
      is_short ? (count - checks) * runs::mean(by_wholeness[0]) + checks * whole : count * whole;
  const auto width = static_cast<double>(prober_.width(plan_.criteria.is_timed(finding.metric)));
  return (running + count * runs::mean(builds)) / std::log2(1 + width);
}

void Progress::tell_probes(const std::vector<Node>& probes, const Finding* finding,
                           const Cutoff& cutoff) {
  std::string state = plan_.is_scouting ? "looking for a good end" : "comparing the ends";
  if (finding != nullptr && !finding->next_step.candidates.empty()) {
    if (const std::string why = why_more(*finding); !why.empty()) {
      plan_.tell("There are more candidates now: " + why + ".");
    }
    const double seconds = seconds_left(*finding);
    state = fmt::format("{}: {} left, about {} more{}", title_of(*finding),
                        counted(std::ssize(finding->next_step.candidates), "candidate"),
                        counted(finding->next_step.expected_runs, "run"),
                        seconds < 1 ? "" : " in " + rough_time(seconds));
    state += finding->horizon && !cutoff.last_step ? ", whole" : "";
    last_ = *finding;
  }
  const auto name = [&](Node node) {
    return probes.size() == 1 ? line_of(space_.labels[node]).substr(0, 70)
                              : short_id(space_.labels[node]);
  };
  plan_.tell(fmt::format("run {}, {}: {}", prober_.runs() + 1, state, join(probes, name)));
}

}  // namespace ulpgate::bisect

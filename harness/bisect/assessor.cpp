#include "harness/bisect/assessor.h"

#include <algorithm>

#include "harness/bisect/metrics/loss_changes.h"
#include "harness/runs/statistics.h"

namespace ulpgate::bisect {
namespace {

/// Gives up on a metric whose ends leave something uncompared, once each has had a second try.
void heed_doubt(Finding& finding, const Trials& own) {
  const auto is_hopeless = [&](Node end) {
    return finding.measured.evidence.skipped.contains(end) && own.at(end).size() > 2;
  };
  if (is_hopeless(own.good) || is_hopeless(own.bad)) {
    finding.measured.doubt =
        "The runs of one end give no " + std::string(name_of(finding.metric)) + " to compare.";
    finding.next_step = {Stage::undecided};
  } else if (!finding.measured.doubt.empty() &&
             (finding.measured.is_absent || finding.next_step.stage == Stage::same)) {
    // One run may be cut short by bad luck.
    std::vector<Node> ends = {own.good, own.bad};
    std::erase_if(ends, [&](Node end) { return own.at(end).size() > 1; });
    finding.next_step = {ends.empty() ? Stage::undecided : Stage::ends, ends};
    finding.next_step.ends_differ = 1;
  }
}

}  // namespace

/// A bad end that always crashes, or stops at a NaN, has no level. The last node before that has.
std::optional<Trials> Assessor::trials_for(Metric metric, Trials trials,
                                           const std::vector<Finding>& earlier) const {
  const auto has_no_level = [&] {
    return metric > Metric::crash &&
           std::ranges::all_of(whole_runs(trials).at(trials.bad),
                               [&](const Record* each) { return ends_too_soon(*each, metric); });
  };
  for (const Finding& failure : earlier) {
    if (!has_no_level() || space_.seeks_fix || failure.next_step.stage != Stage::done ||
        !failure.measured.evidence.is_binary) {
      continue;
    }
    const std::vector<Node>& parents =
        space_.graph.parents[failure.next_step.suspects.front().nodes.front()];
    if (parents.empty() || parents.front() == trials.good) {
      return std::nullopt;
    }
    trials.bad = parents.front();
    const std::vector<bool> before = ancestry(space_.graph, trials.bad);
    std::erase_if(trials.all,
                  [&](const Trial& trial) { return trial.node != 0 && !before[trial.node]; });
  }
  return has_no_level() ? std::nullopt : std::optional(std::move(trials));
}

Finding Assessor::read(Metric metric, const Trials& trials, std::size_t width) const {
  Finding finding{metric, {}, {}};
  if (metric == Metric::loss) {
    finding = assess_loss(space_.graph, trials, criteria_, width);
  } else if (finding.measured = read_metric(metric, trials, criteria_);
             !finding.measured.is_absent) {
    finding.next_step = choose_next_step(space_.graph, finding.measured.evidence, width);
  }
  if (!finding.measured.is_absent || !finding.measured.doubt.empty()) {
    heed_doubt(finding, trials);
  }
  return finding;
}

std::vector<Node> Assessor::sides_of(const Suspect& suspect) const {
  std::vector<Node> sides = space_.graph.parents[suspect.nodes.front()];
  sides.push_back(suspect.nodes.back());
  return sides;
}

std::vector<Node> Assessor::without_whole_runs(const Finding& early, const Trials& whole) const {
  const Evidence& evidence = early.measured.evidence;
  std::set<Node> nodes;
  for (const Suspect& suspect : early.next_step.suspects) {
    for (const Node node : sides_of(suspect)) {
      // No later step undoes a failure.
      const std::vector<double> values = evidence.values_at(node);
      if (!values.empty() && whole.at(node).empty() &&
          (!evidence.is_binary || runs::mean(values) == 0)) {
        nodes.insert(node);
      }
    }
  }
  for (const LossChange& change : early.changes) {
    for (const Node node : {change.before, change.node}) {
      if (whole.at(node).empty()) {
        nodes.insert(node);
      }
    }
  }
  return {nodes.begin(), nodes.end()};
}

/// A culprit of the first steps may do no lasting harm, and another may act only later. Whole runs
/// on its two sides show both, and give its true size.
bool Assessor::holds_in_whole_runs(Finding& early, const Finding& whole) const {
  const Evidence& evidence = whole.measured.evidence;
  if (evidence.is_binary != early.measured.evidence.is_binary) {
    return false;
  }
  double missing = 1;  // as a share of the ends' gap
  for (Suspect& suspect : early.next_step.suspects) {
    const std::vector<Node> sides = sides_of(suspect);
    if (evidence.is_binary) {
      return std::ranges::none_of(sides, [&](Node side) {
        const bool should_pass = (side == sides.back()) == space_.seeks_fix;
        return should_pass && runs::mean(evidence.values_at(side)) > 0;
      });
    }
    const std::vector<double> before = evidence.values_at(sides.front());
    const std::vector<double> after = evidence.values_at(sides.back());
    const double share = (runs::mean(after) - runs::mean(before)) * (space_.seeks_fix ? -1 : 1) /
                         whole.next_step.change;
    if (before.empty() || after.empty() || !(whole.next_step.change > 0) ||
        share < evidence.min_share ||
        std::ranges::count(whole.changes, sides.back(), &LossChange::node) > 0) {
      return false;
    }
    missing -= share;
    suspect.size = share * early.next_step.change;
  }
  return missing < evidence.min_share;
}

Finding Assessor::read_early(Metric metric, const Trials& trials, std::size_t width) {
  const Trials whole = whole_runs(trials);
  const std::optional<runs::Step> horizon = horizons_.of(metric, trials, criteria_);
  if (!horizon) {
    return read(metric, whole, width);
  }
  Finding early = read(metric, horizons_.up_to(*horizon, trials), width);
  early.horizon = horizon;
  NextStep& step = early.next_step;
  const bool is_under_way =
      (step.stage == Stage::ends || step.stage == Stage::searching) && !early.measured.is_absent &&
      early.measured.evidence.readings.size() < 6 * noiseless_runs(space_.graph);
  if (metric == Metric::time &&
      (is_under_way || step.stage == Stage::same || step.stage == Stage::done)) {
    return early;
  }
  if (is_under_way) {
    // The last probes are the culprit and its parent, which must run whole in any case.
    early.needs_whole_runs =
        step.stage == Stage::searching && step.candidates.size() <= 2 &&
        std::ranges::all_of(step.probes, [&](Node node) {
          // A crash's parent becomes the bad end of the other metrics, which needs a second run.
          const bool is_next_end =
              metric == Metric::crash && criteria_.metrics.size() > 1 && node != trials.good;
          return whole.at(node).size() < (is_next_end ? 2U : 1U) &&
                 (step.candidates.size() == 1 || node == std::ranges::min(step.candidates));
        });
    return early;
  }
  Finding late = read(metric, whole, width);
  if (late.next_step.stage != Stage::done) {
    if (std::vector<Node> probes = without_whole_runs(early, whole); !probes.empty()) {
      step.candidates = step.suspects.empty() ? std::vector{early.changes.back().node}
                                              : step.suspects.front().nodes;
      step.suspects.clear();
      step.stage = Stage::searching;
      step.expected_runs = static_cast<int>(probes.size());
      step.probes = std::move(probes);
      early.needs_whole_runs = true;
      return early;
    }
    if (step.stage == Stage::done && holds_in_whole_runs(early, late)) {
      return early;
    }
  }
  late.horizon = horizon;
  late.needs_whole_runs = true;
  late.has_left_horizon =
      step.stage != Stage::done || !std::ranges::equal(step.suspects, late.next_step.suspects, {},
                                                       &Suspect::nodes, &Suspect::nodes);
  return late;
}

std::vector<Finding> Assessor::assess(const Trials& trials, std::size_t width) {
  std::vector<Finding> findings;
  for (const Metric metric : criteria_.metrics) {
    if (const std::optional<Trials> own = trials_for(metric, trials, findings)) {
      Finding finding = read_early(metric, *own, width);
      if (!finding.measured.is_absent || !finding.measured.doubt.empty()) {
        findings.push_back(std::move(finding));
      }
    }
  }
  return findings;
}

}  // namespace ulpgate::bisect

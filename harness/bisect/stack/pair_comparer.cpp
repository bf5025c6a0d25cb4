#include "harness/bisect/stack/pair_comparer.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "harness/base/text.h"
#include "harness/bisect/difference.h"
#include "harness/bisect/progress.h"
#include "harness/runs/statistics.h"

namespace ulpgate::bisect {
namespace {

constexpr double error_rate = 0.005;
constexpr std::size_t max_repeats = 16;

}  // namespace

std::optional<Regression> regression_at(const Space& space, const Finding& finding,
                                        const Suspect& suspect) {
  const std::vector<Node>& parents = space.graph.parents[suspect.nodes.front()];
  if (parents.empty()) {
    return std::nullopt;
  }
  Regression regression{finding.metric,
                        space.subjects[parents.front()],
                        space.subjects[suspect.nodes.back()],
                        suspect.size,
                        finding.next_step.noise,
                        finding.has_left_horizon ? std::nullopt : finding.horizon};
  if (space.seeks_fix) {
    std::swap(regression.better, regression.worse);
  }
  return regression;
}

Node PairComparer::node_of(const Subject& subject) {
  const auto node = static_cast<Node>(std::ranges::find(subjects_, subject) - subjects_.begin());
  if (node == subjects_.size()) {
    subjects_.push_back(subject);
  }
  return node;
}

MetricReadings PairComparer::read() {
  trials_.all.clear();
  for (const Record& record : prober_.records()) {
    if (const auto found = std::ranges::find(subjects_, record.subject); found != subjects_.end()) {
      trials_.all.push_back({static_cast<Node>(found - subjects_.begin()), &record});
    }
  }
  const std::optional<runs::Step> horizon = regression_.horizon;
  return read_metric(regression_.metric,
                     horizon ? horizons_.up_to(*horizon, trials_) : whole_runs(trials_),
                     plan_.criteria);
}

void PairComparer::probe(Node node, const std::string& why) {
  if (runs_allowed(plan_, prober_) == 0) {
    throw Stopped(Stop::out_of_runs);
  }
  const Subject& subject = subjects_[node];
  std::vector<std::string> ids;
  std::ranges::transform(subject.checkouts, std::back_inserter(ids), [](const Checkout& each) {
    return each.commit.substr(0, 12) +
           (each.reverted.empty() ? "" : " without " + each.reverted.substr(0, 12));
  });
  std::erase(ids, "");
  plan_.tell(
      fmt::format("run {}, {}: {}", prober_.runs() + 1, why, join(ids, std::identity(), " with ")));
  ProbeOptions options{plan_.criteria.is_timed(regression_.metric),
                       cutoff_at_nan(trials_, plan_.criteria), read().benchmarks};
  options.cutoff.last_step = regression_.horizon;
  if (!prober_.measure({subject}, options)) {
    throw Stopped(Stop::interrupted);
  }
  const Record& record = prober_.records().back();
  const bool has_failed = !record.has_run() || !signature_of(record, Metric::crash).empty();
  const std::string cause =
      record.status == Status::not_checked_out ? ": " + record.last_words : "";
  plan_.tell(fmt::format("  {:.200}; {}", has_failed ? how_it_ended(record) + cause : "finished",
                         cost_of(record)));
}

bool PairComparer::runs(const Subject& subject, const std::string& why) {
  const Node node = node_of(subject);
  for (int tries = 0; tries < 2; ++tries) {
    const Evidence evidence = read().evidence;
    if (evidence.skipped.contains(node) || !evidence.values_at(node).empty()) {
      break;
    }
    probe(node, why);
  }
  return !read().evidence.values_at(node).empty();
}

std::variant<Showing, Node> PairComparer::judge_failures(const Evidence& evidence, Node better,
                                                         Node worse) const {
  const double passes =
      regression_.size >= 1 ? 1 : std::log(error_rate) / std::log1p(-regression_.size);
  for (const Node node : {better, worse}) {
    const std::vector<double> values = evidence.values_at(node);
    if (runs::mean(values) > 0) {
      return node == better ? Showing::both_fail : Showing::shows;
    }
    if (static_cast<double>(values.size()) < passes) {
      return node;
    }
  }
  return Showing::lacks;
}

/// Wald's sequential test, of a difference as large as the regression against none.
std::variant<Showing, Node> PairComparer::judge_levels(Evidence evidence, Node better,
                                                       Node worse) const {
  const double size = regression_.metric == Metric::time
                          ? regression_.size
                          : runs::mean(evidence.values_at(1)) - runs::mean(evidence.values_at(0));
  std::vector<Reading>& readings = evidence.readings;
  if (evidence.drifts) {
    // A time counts only if the two have been taking turns.
    const auto start = std::max(std::ranges::find(readings, better, &Reading::node),
                                std::ranges::find(readings, worse, &Reading::node));
    readings.erase(readings.begin(), std::prev(start));
  }
  const std::vector<double> lows = evidence.values_at(better);
  const std::vector<double> highs = evidence.values_at(worse);
  if (!lows.empty() && !highs.empty()) {
    const double clarity = regression_.size / std::max(regression_.noise, regression_.size / 100);
    const double log_odds =
        clarity * clarity * ((runs::mean(highs) - runs::mean(lows)) / size - 0.5) /
        (1 / static_cast<double>(lows.size()) + 1 / static_cast<double>(highs.size()));
    if (std::abs(log_odds) > -std::log(error_rate)) {
      return log_odds > 0 ? Showing::shows : Showing::lacks;
    }
  }
  return lows.size() <= highs.size() ? better : worse;
}

Showing PairComparer::compare(const Subject& better, const Subject& worse, const std::string& why) {
  if (!runs(better, why) || !runs(worse, why)) {
    return Showing::cannot_run;
  }
  for (;;) {
    const Evidence evidence = read().evidence;
    const std::variant<Showing, Node> next =
        evidence.is_binary ? judge_failures(evidence, node_of(better), node_of(worse))
                           : judge_levels(evidence, node_of(better), node_of(worse));
    if (const Showing* answer = std::get_if<Showing>(&next)) {
      return *answer;
    }
    if (trials_.at(std::get<Node>(next)).size() >= max_repeats * (evidence.is_binary ? 3 : 1)) {
      return Showing::unsure;
    }
    probe(std::get<Node>(next), why);
  }
}

}  // namespace ulpgate::bisect

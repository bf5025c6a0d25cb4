#include "harness/bisect/model/metric_search.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "harness/bisect/model/split.h"
#include "harness/runs/statistics.h"

namespace ulpgate::bisect {
namespace {

constexpr double sure = 0.99;
constexpr double likely = 0.9;
constexpr std::size_t max_end_runs = 40;
constexpr std::size_t runs_between_baselines = 8;

std::vector<Node> nodes_of(const Evidence& evidence) {
  std::vector<Node> nodes;
  std::ranges::transform(evidence.readings, std::back_inserter(nodes), &Reading::node);
  return nodes;
}

class MetricSearch {
 public:
  MetricSearch(const Graph& graph, const Evidence& evidence, std::size_t width)
      : graph_(graph), evidence_(evidence), width_(width), order_(nodes_of(evidence)) {}

  NextStep choose_next_step() {
    if (runs_at(evidence_.good) == 0 || runs_at(evidence_.bad) == 0) {
      probe_ends();
      return next_step_;
    }
    groups_ = groups_of(graph_, order_);
    posterior_ = (evidence_.is_binary ? rate_posterior : level_posterior)(evidence_, groups_);
    next_step_.ends_differ = posterior_.ends_differ;
    next_step_.noise = posterior_.noise;
    next_step_.change = runs::mean(evidence_.values_at(evidence_.bad)) -
                        runs::mean(evidence_.values_at(evidence_.good));
    next_step_.stage = evidence_.is_binary ? judge_rates() : judge_levels();
    if (next_step_.stage == Stage::ends) {
      probe_ends();
    } else if (next_step_.stage == Stage::searching) {
      search();
    }
    return next_step_;
  }

 private:
  [[nodiscard]] std::size_t runs_at(Node node) const {
    return static_cast<std::size_t>(std::ranges::count(order_, node));
  }

  [[nodiscard]] std::size_t end_runs() const {
    return runs_at(evidence_.good) + runs_at(evidence_.bad);
  }

  [[nodiscard]] bool has_failed(Node node) const {
    return runs::mean(evidence_.values_at(node)) > 0;
  }

  void probe_ends() {
    // A rare failure shows at the bad end, and a good end that has never failed has less to tell.
    const std::size_t ratio = evidence_.is_binary && !has_failed(evidence_.good) ? 4 : 1;
    std::size_t good = runs_at(evidence_.good);
    std::size_t bad = runs_at(evidence_.bad);
    while (next_step_.probes.size() < std::min<std::size_t>(width_, evidence_.is_binary ? 2 : 4)) {
      const bool is_good = good * ratio <= bad;
      next_step_.probes.push_back(is_good ? evidence_.good : evidence_.bad);
      ++(is_good ? good : bad);
    }
  }

  [[nodiscard]] Stage judge_rates() const {
    if (posterior_.ends_differ > likely || posterior_.spotless.size() == 1) {
      return Stage::searching;
    }
    const bool is_quiet =
        !evidence_.is_flaky &&
        std::ranges::all_of(evidence_.readings, [](auto& each) { return each.value == 0; });
    const bool is_enough = end_runs() >= (is_quiet ? noiseless_runs(graph_) : max_end_runs);
    if ((posterior_.ends_differ < 1 - sure && end_runs() > 2) ||
        (is_enough && posterior_.ends_differ < 0.5)) {
      return Stage::same;
    }
    return is_enough ? Stage::searching : Stage::ends;
  }

  Stage judge_levels() {
    // A change of less than this many standard deviations would take hundreds of runs to place.
    constexpr double within_reach = 1.5;
    if (posterior_.freedom < 1) {
      return order_.size() > 3 && posterior_.ends_differ > likely ? Stage::searching : Stage::ends;
    }
    const double error =
        posterior_.noise * std::sqrt(1.0 / static_cast<double>(runs_at(evidence_.good)) +
                                     1.0 / static_cast<double>(runs_at(evidence_.bad)));
    next_step_.largest_change =
        next_step_.change + error * runs::student_t(posterior_.freedom, 0.04);
    const bool is_large = next_step_.change >= 0.9 * evidence_.min_change;
    if (posterior_.ends_differ > likely && is_large) {
      return Stage::searching;
    }
    const double harmless = std::max(evidence_.min_change, evidence_.largest_harmless);
    const bool is_ruled_out = next_step_.largest_change <= harmless;
    const bool is_quiet =
        next_step_.largest_change < within_reach * posterior_.noise && posterior_.ends_differ < 0.5;
    if (next_step_.largest_change <= evidence_.min_change || (is_quiet && is_ruled_out)) {
      return Stage::same;
    }
    // What the ends' last runs could rule out, were the change to stay as it is.
    const double in_the_end =
        next_step_.change + 4 * posterior_.noise / std::sqrt(double{max_end_runs});
    if (is_quiet && end_runs() >= max_end_runs / 2 && in_the_end > 2 * harmless) {
      return Stage::undecided;
    }
    if (end_runs() < max_end_runs) {
      return Stage::ends;
    }
    if (is_large && posterior_.ends_differ > 0.5) {
      return Stage::searching;
    }
    return is_ruled_out ? Stage::same : Stage::undecided;
  }

  /// From a probability for each group to one for each node, with a sum of 1.
  [[nodiscard]] std::vector<double> over_nodes(const std::vector<double>& shares) const {
    std::vector<double> mass(graph_.size());
    for (std::size_t group = 0; group < groups_.size(); ++group) {
      for (const Node node : groups_[group].nodes) {
        mass[node] = shares[group] * graph_.weights[node] / groups_[group].weight;
      }
    }
    const double total = std::reduce(mass.begin(), mass.end());
    for (double& each : mass) {
      each /= total;
    }
    return mass;
  }

  [[nodiscard]] std::vector<double> mass_within(std::size_t group) const {
    std::vector<double> shares(groups_.size());
    shares[group] = 1;
    return over_nodes(shares);
  }

  /// Runs that would tell the group's nodes apart. Where one node all but surely is the culprit,
  /// that is its parent.
  [[nodiscard]] std::vector<Node> splits_within(std::size_t group) const {
    if (groups_[group].nodes.size() == 1) {
      return {};
    }
    return best_splits(graph_, evidence_, mass_within(group), width_);
  }

  [[nodiscard]] Suspect suspect_of(std::size_t group) const {
    Suspect suspect{groups_[group].nodes};
    for (const Hypothesis& hypothesis : posterior_.hypotheses) {
      for (const Shift& shift : hypothesis.shifts) {
        suspect.confidence += shift.group == group ? hypothesis.probability : 0;
        suspect.size += shift.group == group ? hypothesis.probability * shift.size : 0;
      }
    }
    suspect.size /= std::max(suspect.confidence, 1e-300);
    suspect.confidence = std::min(suspect.confidence, 1.0);
    return suspect;
  }

  /// The runs that must be seen before a node is named.
  [[nodiscard]] std::vector<Node> checks_of(Node culprit) const {
    std::vector<Node> pair = graph_.parents[culprit];
    pair.push_back(culprit);
    std::erase_if(pair, [&](Node node) { return evidence_.skipped.contains(node); });
    std::vector<Node> checks;
    std::ranges::copy_if(pair, std::back_inserter(checks),
                         [&](Node node) { return runs_at(node) == 0; });
    if (!checks.empty() || !evidence_.drifts || pair.size() < 2 || pair.back() != culprit) {
      return checks;
    }
    // A machine that changed between two runs looks like a culprit. It does not once the parent has
    // run on both sides of the culprit, or the reverse.
    std::vector<Node> turns;
    for (const Node node : order_) {
      if ((node == culprit || node == pair.front()) && (turns.empty() || turns.back() != node)) {
        turns.push_back(node);
      }
    }
    return turns.size() > 2 ? checks : std::vector{turns.front()};
  }

  /// No run has contradicted another. Halve what is left, then spend the spare runs on seeing
  /// whether the command is flaky after all. Returns false if that leaves real doubt.
  bool search_spotless(std::size_t group) {
    const Suspect suspect = suspect_of(group);
    describe(mass_within(group));
    next_step_.probes = splits_within(group);
    if (next_step_.probes.empty() && suspect.nodes.size() == 1) {
      const Node culprit = suspect.nodes.front();
      next_step_.probes = checks_of(culprit);
      if (next_step_.probes.empty() && order_.size() < noiseless_runs(graph_)) {
        repeat_around(culprit, std::min(width_, noiseless_runs(graph_) - order_.size()));
      }
    }
    if (next_step_.probes.empty() && suspect.confidence >= likely) {
      next_step_.suspects = {suspect};
      next_step_.stage = Stage::done;
    }
    return !next_step_.probes.empty() || next_step_.stage == Stage::done;
  }

  void repeat_around(Node culprit, std::size_t count) {
    const std::vector<Node>& parents = graph_.parents[culprit];
    if (parents.empty() || runs_at(parents.front()) == 0 || runs_at(culprit) == 0) {
      return;
    }
    // A lucky pass misleads more often than a stray failure does.
    const Node passing = evidence_.seeks_fix() ? culprit : parents.front();
    const Node failing = evidence_.seeks_fix() ? parents.front() : culprit;
    auto failures = std::ranges::count(evidence_.readings, 1.0, &Reading::value);
    for (std::size_t run = order_.size(); run < order_.size() + count; ++run) {
      const bool is_failing = failures < 3 || (noiseless_runs(graph_) - run) % 4 == 3;
      next_step_.probes.push_back(is_failing ? failing : passing);
      failures += is_failing ? 1 : 0;
    }
  }

  /// For each group, the probability that it holds the next culprit: the first of the large shifts
  /// that are not settled.
  [[nodiscard]] std::vector<double> next_culprit(const std::set<std::size_t>& settled) const {
    std::vector<double> shares(groups_.size());
    for (const Hypothesis& hypothesis : posterior_.hypotheses) {
      double largest = 0;
      for (const Shift& shift : hypothesis.shifts) {
        largest = settled.contains(shift.group) ? largest : std::max(largest, shift.size);
      }
      const auto first = std::ranges::find_if(hypothesis.shifts, [&](const Shift& shift) {
        return !settled.contains(shift.group) && (evidence_.is_binary || shift.size >= largest / 2);
      });
      if (first != hypothesis.shifts.end()) {
        shares[first->group] += hypothesis.probability;
      }
    }
    return shares;
  }

  /// Lists the suspects that need no more runs, and returns their groups.
  std::set<std::size_t> settle() {
    std::set<std::size_t> settled;
    for (std::size_t group = 0; group < groups_.size(); ++group) {
      const Suspect suspect = suspect_of(group);
      if (suspect.confidence < sure || !splits_within(group).empty()) {
        continue;
      }
      if (suspect.nodes.size() == 1) {
        next_step_.probes = checks_of(suspect.nodes.front());
      }
      if (!next_step_.probes.empty()) {
        describe(mass_within(group));
        break;
      }
      settled.insert(group);
      next_step_.suspects.push_back(suspect);
    }
    return settled;
  }

  /// Shifts that would not count as a regression even together are not worth a commit's name.
  void finish() {
    double explained = 0;
    for (const Suspect& suspect : next_step_.suspects) {
      explained += suspect.size;
    }
    if (explained < 0.75 * evidence_.min_change) {
      next_step_.suspects.clear();
    }
    next_step_.stage = next_step_.suspects.empty() ? Stage::spread : Stage::done;
    next_step_.candidates.clear();
  }

  void search() {
    if (posterior_.spotless.size() == 1 && search_spotless(posterior_.spotless.front())) {
      return;
    }
    const std::set<std::size_t> settled = settle();
    if (!next_step_.probes.empty()) {
      return;
    }
    const std::vector<double> shares = next_culprit(settled);
    const double rest = std::reduce(shares.begin(), shares.end());
    if (rest < (settled.empty() ? 1 - likely : 0.5)) {
      finish();
      return;
    }
    const std::vector<double> mass = over_nodes(shares);
    describe(mass);
    const auto leader = static_cast<std::size_t>(std::ranges::max_element(shares) - shares.begin());
    if (shares[leader] > likely * rest) {
      next_step_.probes = splits_within(leader);
    }
    if (next_step_.probes.empty()) {
      next_step_.probes = best_splits(graph_, evidence_, mass, width_);
    }
    // What is left in doubt may be the shift's size, and not its place.
    const double elsewhere = 1 - shares[leader] / rest;
    if (next_step_.probes.empty() ||
        (elsewhere < (1 - sure) / 4 && splits_within(leader).empty())) {
      probe_sides(groups_[leader]);
    }
    // An end that has run once may be a stray run, which no run elsewhere can settle.
    if (const Node last = graph_.size() - 1;
        runs_at(last) == 1 && order_.size() > 2 * noiseless_runs(graph_)) {
      next_step_.probes.back() = last;
    }
    const auto since_baseline = std::ranges::find(order_.rbegin(), order_.rend(), evidence_.good);
    if (evidence_.drifts &&
        since_baseline - order_.rbegin() >= std::ptrdiff_t{runs_between_baselines}) {
      next_step_.probes.back() = evidence_.good;
    }
  }

  /// The measured node next before the group, or next after it: the one with fewer runs.
  void probe_sides(const Group& group) {
    Node before = 0;
    Node after = graph_.size() - 1;
    for (std::size_t run = 0; run < order_.size(); ++run) {
      if (group.reach[run]) {
        after = std::min(after, order_[run]);
      } else if (order_[run] < group.nodes.back()) {
        before = std::max(before, order_[run]);
      }
    }
    next_step_.probes = {runs_at(before) <= runs_at(after) ? before : after};
  }

  void describe(const std::vector<double>& mass) {
    std::vector<Node> nodes(graph_.size());
    std::iota(nodes.begin(), nodes.end(), 0);
    std::ranges::stable_sort(nodes, std::greater(), [&](Node node) { return mass[node]; });
    double covered = 0;
    double bits = 0;
    next_step_.candidates.clear();
    for (const Node node : nodes) {
      // Equals stay together, since no run has favoured one of them.
      if (covered >= sure && mass[node] < mass[next_step_.candidates.back()] / 2) {
        break;
      }
      next_step_.candidates.push_back(node);
      covered += mass[node];
      bits -= mass[node] * std::log2(mass[node]);
    }
    const double clarity = posterior_.noise == 0 ? 10 : next_step_.change / (2 * posterior_.noise);
    const double bits_per_run = std::clamp(0.3 * std::log2(1 + clarity * clarity), 0.15, 1.0);
    next_step_.expected_runs = static_cast<int>(std::ceil(bits / bits_per_run)) + 2;
  }

  const Graph& graph_;
  const Evidence& evidence_;
  std::size_t width_;
  std::vector<Node> order_;  ///< the node of each reading
  std::vector<Group> groups_;
  Posterior posterior_;
  NextStep next_step_;
};

}  // namespace

std::size_t noiseless_runs(const Graph& graph) {
  const auto count = graph.candidates();
  return static_cast<std::size_t>(std::log2(std::max(static_cast<double>(count), 1.0))) + 6;
}

NextStep choose_next_step(const Graph& graph, const Evidence& evidence, std::size_t width) {
  return MetricSearch(graph, evidence, width).choose_next_step();
}

}  // namespace ulpgate::bisect

#include "harness/bisect/metrics/loss_changes.h"

#include <algorithm>
#include <cmath>

#include "harness/runs/compare/loss_verdict.h"
#include "harness/runs/statistics.h"

namespace ulpgate::bisect {
namespace {

/// Beyond these, so many commits move the curve that finding each would cost too many runs.
constexpr std::size_t max_changes = 8;

/// Two nodes' curves, side by side.
struct Contrast {
  runs::LossVerdict verdict;  ///< as `runs compare` gives it
  double effect = 0;
  bool is_rough = false;  ///< step by step, they differ far more than two runs of one node do
};

class LossSearch {
 public:
  LossSearch(const Graph& graph, Trials trials, const Criteria& criteria, std::size_t width)
      : graph_(graph), trials_(std::move(trials)), criteria_(criteria), width_(width) {}

  Finding assess() {
    for (;;) {
      Finding finding = look();
      const bool is_over =
          finding.next_step.suspects.empty() || finding.measured.evidence.is_binary;
      if (is_over || !set_changes_apart(finding)) {
        finding.changes = changes_;
        return finding;
      }
      if (changes_.size() > max_changes) {
        finding.next_step.stage = finding.next_step.suspects.empty() ? Stage::spread : Stage::done;
        finding.changes = changes_;
        return finding;
      }
    }
  }

 private:
  /// The longest first.
  [[nodiscard]] std::vector<const Record*> sound_runs(Node node) const {
    std::vector<const Record*> records = trials_.at(node);
    std::erase_if(records, [&](const Record* record) {
      return !record->run.has_loss() || is_untestable(*record, criteria_) ||
             !signature_of(*record, Metric::crash).empty();
    });
    std::ranges::stable_sort(records, std::greater(),
                             [](const Record* record) { return record->run.progress().size(); });
    return records;
  }

  static runs::Aligned side_by_side(const runs::Run& first, const runs::Run& second) {
    return runs::align({&first.progress()}, second.progress());
  }

  /// Two runs of one node, for each that has as many.
  [[nodiscard]] std::vector<runs::Aligned> repeats() const {
    std::vector<runs::Aligned> all;
    for (const Trial& trial : trials_.all) {
      const std::vector<const Record*> records = sound_runs(trial.node);
      if (records.size() > 1 && trial.record == records[1]) {
        all.push_back(side_by_side(records[0]->run, records[1]->run));
      }
    }
    return all;
  }

  /// Whether two nodes' curves differ by a kind of luck that repeats do not.
  [[nodiscard]] bool has_new_luck(const runs::LossVerdict& verdict) const {
    runs::Values roughness;
    runs::Noise noise = runs::Noise::none;
    for (const runs::Aligned& each : repeats()) {
      roughness.push_back(runs::roughness_of_gap(each));
      noise = each.size() == 0 ? noise : std::max(noise, runs::noise_of(each));
    }
    // Where each run has a seed of its own, the search has allowed for seeds already.
    return runs::roughness_of_gap(verdict.aligned) > 3 * runs::median(roughness) &&
           (noise <= runs::Noise::rounding || verdict.noise > noise);
  }

  [[nodiscard]] std::optional<Contrast> contrast(Node better, Node worse) const {
    const std::vector<const Record*> firsts = sound_runs(better);
    const std::vector<const Record*> seconds = sound_runs(worse);
    if (firsts.empty() || seconds.empty()) {
      return std::nullopt;
    }
    Contrast result{runs::judge_loss({firsts.front()->run}, seconds.front()->run, {})};
    const runs::Aligned& aligned = result.verdict.aligned;
    const runs::Window late{aligned.size() / 2, aligned.size()};
    result.effect = runs::mean(late.of(aligned.gap)) /
                    std::max(std::abs(runs::mean(late.of(aligned.baseline))), 1e-300);
    result.is_rough = result.verdict.bands.size() == 5 && aligned.size() >= 20 &&
                      runs::is_amplified(aligned, result.verdict.bands.back()) &&
                      has_new_luck(result.verdict);
    return result;
  }

  [[nodiscard]] Finding look(bool reads_last_half) const {
    Criteria criteria = criteria_;
    criteria.reads_last_half = reads_last_half;
    Finding finding{Metric::loss, read_metric(Metric::loss, trials_, criteria), {}};
    if (!finding.measured.is_absent) {
      finding.next_step = finding.measured.is_harmless
                              ? NextStep{Stage::same}
                              : choose_next_step(graph_, finding.measured.evidence, width_);
    }
    return finding;
  }

  /// Other batches make up most of the gap between two curves, and little of that between their
  /// means. So where the bad end is plainly worse, its mean leads straight to the culprit.
  [[nodiscard]] Finding look() const {
    const std::optional<Contrast> ends = contrast(trials_.good, trials_.bad);
    if (ends && ends->is_rough && ends->effect > 0 &&
        ends->verdict.outcome != runs::LossOutcome::same) {
      if (Finding finding = look(true);
          finding.next_step.stage != Stage::spread && finding.next_step.stage != Stage::same) {
        return finding;
      }
    }
    return look(false);
  }

  /// Nothing if the suspect is a culprit.
  [[nodiscard]] std::optional<LossChange> change_by(const Suspect& suspect,
                                                    const MetricReadings& measured) const {
    const std::vector<Node>& parents = graph_.parents[suspect.nodes.front()];
    if (parents.empty()) {
      return std::nullopt;
    }
    LossChange change{suspect.nodes.back(), parents.front()};
    const bool seeks_fix = measured.evidence.seeks_fix();
    const std::optional<Contrast> pair =
        seeks_fix ? contrast(change.node, change.before) : contrast(change.before, change.node);
    if (!pair) {
      return std::nullopt;
    }
    const runs::LossVerdict& verdict = pair->verdict;
    change.effect = seeks_fix ? -pair->effect : pair->effect;
    // Where runs differ by luck, the search has weighed many more of them than these two.
    const bool is_passing = verdict.cause == runs::LossCause::excursion;
    const bool is_worse = !measured.is_clear ? measured.is_worse
                                             : verdict.cause == runs::LossCause::spike ||
                                                   (is_passing && verdict.band ? verdict.band->gap
                                                                               : pair->effect) > 0;
    const bool is_rounding = measured.is_clear && verdict.outcome == runs::LossOutcome::same &&
                             verdict.noise <= runs::Noise::rounding;
    if (pair->is_rough ? verdict.outcome == runs::LossOutcome::diverged : !is_rounding) {
      change.kind = LossChange::Kind::improvement;
      return is_worse ? std::nullopt : std::optional(change);
    }
    if (verdict.noise > runs::Noise::rounding) {
      change.kind = verdict.noise == runs::Noise::seed ? LossChange::Kind::seed
                                                       : LossChange::Kind::data_order;
    }
    change.may_be_worse = verdict.outcome == runs::LossOutcome::inconclusive && pair->effect > 0;
    return change;
  }

  /// From the curves of its node and all that follow it.
  void take_out(const LossChange& change) {
    const runs::Run before = sound_runs(change.before).front()->run;
    const runs::Run after = sound_runs(change.node).front()->run;
    // The good end's curve stays as it is.
    const bool seeks_fix = trials_.bad < trials_.good;
    for (Trial& trial : trials_.all) {
      if (ancestry(graph_, trial.node)[change.node] == seeks_fix) {
        continue;
      }
      Record& copy = corrected_.emplace_back(*trial.record);
      trial.record = &copy;
      for (const auto series : {&runs::Run::loss, &runs::Run::val_loss}) {
        for (const auto [step, value] : (copy.run.*series).points()) {
          const double gap =
              (after.*series).at(step).value_or(NAN) - (before.*series).at(step).value_or(NAN);
          (copy.run.*series)
              .set(step, std::isfinite(gap) ? value + (seeks_fix ? gap : -gap) : value);
        }
      }
    }
  }

  /// Leaves the finding its culprits. Returns whether any curve has changed.
  bool set_changes_apart(Finding& finding) {
    std::vector<LossChange> found;
    std::erase_if(finding.next_step.suspects, [&](const Suspect& suspect) {
      // The noise of the two runs that measured it is left behind.
      if (std::ranges::count(changes_, suspect.nodes.back(), &LossChange::node) > 0) {
        return true;
      }
      const std::optional<LossChange> change = change_by(suspect, finding.measured);
      if (change) {
        found.push_back(*change);
      }
      return change.has_value();
    });
    for (const LossChange& change : found) {
      take_out(change);
      changes_.push_back(change);
    }
    if (finding.next_step.suspects.empty() && finding.next_step.stage == Stage::done) {
      finding.next_step.stage = Stage::same;
    }
    return !found.empty();
  }

  const Graph& graph_;
  Trials trials_;  ///< without the changes that are known
  const Criteria& criteria_;
  std::size_t width_;
  std::deque<Record> corrected_;
  std::vector<LossChange> changes_;
};

}  // namespace

Finding assess_loss(const Graph& graph, const Trials& trials, const Criteria& criteria,
                    std::size_t width) {
  return LossSearch(graph, trials, criteria, width).assess();
}

}  // namespace ulpgate::bisect

#include "harness/bisect/search.h"

#include <algorithm>

#include "harness/bisect/metrics/loss_changes.h"
#include "harness/bisect/run/job.h"
#include "harness/bisect/set_up.h"

namespace ulpgate::bisect {
namespace {

bool could_not_start(const Record& record) {
  return record.status == Status::ran && lacks_program(record.ending);
}

class Search {
 public:
  Search(const Space& space, const Plan& plan, Prober& prober)
      : space_(space), plan_(plan), prober_(prober) {
    (space.seeks_fix ? trials().good : trials().bad) = space.graph.size() - 1;
    for (Node node = 0; node < space.graph.size(); ++node) {
      nodes_.emplace(space.subjects[node], node);
    }
  }

  Outcome run() {
    for (;;) {
      gather();
      Progress progress{prober_.runs(), plan_.criteria.metrics.front(), 0, 0, {}};
      std::vector<Node> probes = vet_set_up();
      if (probes.empty() && outcome_.stop == Stop::finished) {
        probes = vet_ends();
      }
      if (outcome_.stop != Stop::finished) {
        outcome_.findings.clear();
        return outcome_;
      }
      if (probes.empty()) {
        probes = consult(progress);
      }
      if (probes.empty() || !measure(probes, progress)) {
        return outcome_;
      }
    }
  }

 private:
  Trials& trials() { return outcome_.trials; }

  [[nodiscard]] bool seeks(Metric metric) const {
    return std::ranges::count(plan_.criteria.metrics, metric) > 0;
  }

  void gather() {
    trials().all.clear();
    for (const Record& record : prober_.records()) {
      if (const auto found = nodes_.find(record.subject); found != nodes_.end()) {
        trials().all.push_back({found->second, &record});
      }
    }
  }

  [[nodiscard]] std::string signature(const Record& record) const {
    return signature_of(record, seeks(Metric::exit) ? Metric::exit : Metric::crash);
  }

  std::vector<Node> stop(Stop why, const Record* witness) {
    outcome_.stop = why;
    outcome_.witness = witness;
    return {};
  }

  /// After many probes that cannot be tested, the good end shows whether anything still can.
  std::vector<Node> vet_set_up() {
    constexpr std::size_t patience = 16;
    if (const Record* record = run_that_resumed(trials())) {
      return stop(Stop::resumes, record);
    }
    if (const Record* record = probe_that_stopped_working(trials(), plan_.criteria)) {
      return stop(Stop::stopped_working, record);
    }
    return untestable_streak(trials(), plan_.criteria) >= patience ? std::vector{trials().good}
                                                                   : std::vector<Node>();
  }

  /// Runs each end once, and stops the search if they cannot serve as ends.
  std::vector<Node> vet_ends() {
    const std::vector<const Record*> goods = trials().at(trials().good);
    const std::vector<const Record*> bads = trials().at(trials().bad);
    const auto fails = [&](const Record* record) { return !signature(*record).empty(); };
    const auto is_useless = [&](const Record* record) {
      return is_untestable(*record, plan_.criteria);
    };
    for (const auto& records : {goods, bads}) {
      if (!records.empty() && std::ranges::all_of(records, is_useless)) {
        return stop(Stop::unusable_end, records.back());
      }
    }
    if (!goods.empty() && (could_not_start(*goods.front()) || is_silent(goods, bads))) {
      return stop(Stop::unusable_end, goods.front());
    }
    if (goods.empty() || bads.empty()) {
      std::vector<Node> ends = {trials().good, trials().bad};
      std::erase_if(ends, [&](Node end) { return !trials().at(end).empty(); });
      return ends;
    }
    // One failure may be bad luck, at either end.
    const std::size_t tries = plan_.criteria.is_flaky ? 4 : 2;
    if (std::ranges::all_of(goods, fails)) {
      if (goods.size() < tries) {
        return {trials().good};
      }
      if (!std::ranges::all_of(bads, fails)) {
        return stop(Stop::good_fails, goods.back());
      }
      if (bads.size() < tries) {
        return {trials().bad};
      }
      const bool is_alike = signature(*goods.back()) == signature(*bads.back());
      return stop(is_alike ? Stop::both_fail : Stop::ends_fail, goods.back());
    }
    if (!seeks(Metric::exit) && !seeks(Metric::crash) && std::ranges::all_of(bads, fails)) {
      return bads.size() < tries ? std::vector{trials().bad} : stop(Stop::ends_fail, bads.back());
    }
    return {};
  }

  /// Whether the ends finish well and print nothing that is sought.
  bool is_silent(const std::vector<const Record*>& goods, const std::vector<const Record*>& bads) {
    const auto is_sound = [&](const Record* record) { return signature(*record).empty(); };
    if (!is_sound(goods.front()) || (!seeks(Metric::loss) && !seeks(Metric::time)) ||
        (seeks(Metric::crash) && (bads.empty() || !std::ranges::all_of(bads, is_sound)))) {
      return false;
    }
    return std::ranges::all_of(plan_.criteria.metrics, [&](Metric metric) {
      return metric == Metric::crash || read_metric(metric, trials(), plan_.criteria).is_absent;
    });
  }

  /// A bad end that always crashes has no loss or time. The last node before the crash has.
  [[nodiscard]] std::optional<Trials> trials_for(Metric metric) {
    Trials own = trials();
    const auto crashes = [&](const Record* record) { return !signature(*record).empty(); };
    if (metric <= Metric::crash || !std::ranges::all_of(own.at(own.bad), crashes)) {
      return own;
    }
    const NextStep& crash = outcome_.findings.front().next_step;
    if (crash.stage != Stage::done || space_.seeks_fix) {
      return std::nullopt;
    }
    const std::vector<Node>& parents = space_.graph.parents[crash.suspects.front().nodes.front()];
    if (parents.empty() || parents.front() == own.good ||
        std::ranges::all_of(own.at(parents.front()), crashes)) {
      return std::nullopt;
    }
    own.bad = parents.front();
    const std::vector<bool> before = ancestry(space_.graph, own.bad);
    std::erase_if(own.all,
                  [&](const Trial& trial) { return trial.node != 0 && !before[trial.node]; });
    return own;
  }

  [[nodiscard]] Finding finding_for(Metric metric, const Trials& own, std::size_t width) const {
    if (metric == Metric::loss) {
      return assess_loss(space_.graph, own, plan_.criteria, width);
    }
    Finding finding{metric, read_metric(metric, own, plan_.criteria), {}};
    if (!finding.measured.is_absent) {
      finding.next_step = choose_next_step(space_.graph, finding.measured.evidence, width);
    }
    return finding;
  }

  void assess(std::size_t width) {
    outcome_.findings.clear();
    for (const Metric metric : plan_.criteria.metrics) {
      const std::optional<Trials> own = trials_for(metric);
      if (!own) {
        continue;
      }
      Finding finding = finding_for(metric, *own, width);
      const Evidence& evidence = finding.measured.evidence;
      const auto is_hopeless = [&](Node end) {
        return evidence.skipped.contains(end) && own->at(end).size() > 2;
      };
      if (finding.measured.is_absent && finding.measured.doubt.empty()) {
        continue;
      }
      if (is_hopeless(own->good) || is_hopeless(own->bad)) {
        finding.measured.doubt =
            "The runs of one end give no " + std::string(name_of(metric)) + " to compare.";
        finding.next_step = {Stage::undecided};
      } else if (!finding.measured.doubt.empty() &&
                 (finding.measured.is_absent || finding.next_step.stage == Stage::same)) {
        // One run may be cut short by bad luck.
        std::vector<Node> ends = {own->good, own->bad};
        std::erase_if(ends, [&](Node end) { return own->at(end).size() > 1; });
        finding.next_step = {ends.empty() ? Stage::undecided : Stage::ends, ends};
        finding.next_step.ends_differ = 1;
      }
      outcome_.findings.push_back(std::move(finding));
    }
  }

  /// Whether to spend runs on the ends for this metric's sake.
  [[nodiscard]] bool deserves_end_runs(const Finding& finding) const {
    const std::vector<Finding>& all = outcome_.findings;
    const auto has_regressed = [](const Finding& each) {
      return each.next_step.stage > Stage::same;
    };
    if (all.size() == 1 || finding.next_step.ends_differ > 0.5) {
      return true;
    }
    if (finding.measured.evidence.is_binary) {
      return plan_.criteria.is_flaky && std::ranges::none_of(all, has_regressed);
    }
    // Another metric's search has sampled the whole range already.
    return std::ranges::none_of(all, has_regressed) ||
           finding.measured.evidence.readings.size() < 4;
  }

  std::vector<Node> consult(Progress& progress) {
    assess(prober_.width(true));
    is_timed_ = std::ranges::any_of(outcome_.findings, [](const Finding& finding) {
      return finding.metric == Metric::time && (finding.next_step.stage == Stage::ends ||
                                                finding.next_step.stage == Stage::searching);
    });
    if (prober_.width(is_timed_) != prober_.width(true)) {
      assess(prober_.width(is_timed_));
    }
    for (const Stage stage : {Stage::searching, Stage::ends}) {
      for (Finding& finding : outcome_.findings) {
        if (finding.next_step.stage != stage) {
          continue;
        }
        if (stage == Stage::searching || deserves_end_runs(finding)) {
          progress.metric = finding.metric;
          progress.candidates = finding.next_step.candidates.size();
          progress.expected_runs = finding.next_step.expected_runs;
          return finding.next_step.probes;
        }
        finding.next_step.stage = Stage::same;
      }
    }
    return {};
  }

  /// Without --max-runs: about three times what a change of 2 standard deviations takes.
  [[nodiscard]] std::size_t runs_left() {
    if (plan_.max_runs && prober_.records().size() - prober_.runs() >= *plan_.max_runs) {
      return 0;  // builds that fail cost time too
    }
    if (plan_.max_runs) {
      return *plan_.max_runs - std::min(*plan_.max_runs, prober_.runs());
    }
    std::size_t culprits = 1;
    for (const Finding& finding : outcome_.findings) {
      culprits += finding.next_step.suspects.size() + finding.changes.size();
      // A pass or a failure says far less than a number does.
      culprits += finding.measured.evidence.is_binary && finding.next_step.stage == Stage::searching
                      ? 1
                      : 0;
    }
    const std::size_t limit = culprits * (10 * noiseless_runs(space_.graph) - 20);
    const auto spent = std::ranges::count_if(trials().all, [&](const Trial& trial) {
      return !is_untestable(*trial.record, plan_.criteria);
    });
    return limit - std::min(limit, static_cast<std::size_t>(spent));
  }

  bool measure(std::vector<Node> probes, Progress& progress) {
    probes.resize(std::min({probes.size(), prober_.width(is_timed_), runs_left()}));
    if (probes.empty()) {
      outcome_.stop = Stop::out_of_runs;
      outcome_.max_runs = plan_.max_runs;
      return false;
    }
    std::vector<Subject> subjects;
    for (const Node node : probes) {
      subjects.push_back(space_.subjects[node]);
      progress.probes.push_back(space_.labels[node]);
    }
    plan_.show(progress);
    if (!prober_.measure(subjects, is_timed_)) {
      outcome_.stop = Stop::interrupted;
    }
    return outcome_.stop == Stop::finished;
  }

  const Space& space_;
  const Plan& plan_;
  Prober& prober_;
  std::map<Subject, Node> nodes_;
  bool is_timed_ = seeks(Metric::time);
  Outcome outcome_;
};

}  // namespace

Outcome search(const Space& space, const Plan& plan, Prober& prober) {
  return Search(space, plan, prober).run();
}

}  // namespace ulpgate::bisect

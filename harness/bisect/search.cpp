#include "harness/bisect/search.h"

#include <algorithm>

#include "harness/bisect/job.h"
#include "harness/bisect/loss_changes.h"
#include "harness/bisect/set_up.h"

namespace ulpgate::bisect {
namespace {

bool could_not_start(const Record& record) {
  return record.status == Status::ran && lacks_program(record.ending);
}

class Search {
 public:
  Search(const Space& space, const Plan& plan, Lab& lab) : space_(space), plan_(plan), lab_(lab) {
    (space.seeks_fix ? trials().good : trials().bad) = space.graph.size() - 1;
    for (Node node = 0; node < space.graph.size(); ++node) {
      nodes_.emplace(space.subjects[node], node);
    }
  }

  Outcome run() {
    for (;;) {
      gather();
      Progress progress{lab_.runs(), plan_.criteria.metrics.front(), 0, 0, {}};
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
    for (const Record& record : lab_.records()) {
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
      return metric == Metric::crash || gauge(metric, trials(), plan_.criteria).is_absent;
    });
  }

  /// A bad end that always crashes has no loss or time. The last node before the crash has.
  [[nodiscard]] std::optional<Trials> trials_for(Metric metric) {
    Trials own = trials();
    const auto crashes = [&](const Record* record) { return !signature(*record).empty(); };
    if (metric <= Metric::crash || !std::ranges::all_of(own.at(own.bad), crashes)) {
      return own;
    }
    const Advice& crash = outcome_.findings.front().advice;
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
    Finding finding{metric, gauge(metric, own, plan_.criteria), {}};
    if (!finding.gauged.is_absent) {
      finding.advice = advise(space_.graph, finding.gauged.evidence, width);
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
      const Evidence& evidence = finding.gauged.evidence;
      const auto is_hopeless = [&](Node end) {
        return evidence.skipped.contains(end) && own->at(end).size() > 2;
      };
      if (finding.gauged.is_absent && finding.gauged.doubt.empty()) {
        continue;
      }
      if (is_hopeless(own->good) || is_hopeless(own->bad)) {
        finding.gauged.doubt =
            "The runs of one end give no " + std::string(name_of(metric)) + " to compare.";
        finding.advice = {Stage::undecided};
      } else if (!finding.gauged.doubt.empty() &&
                 (finding.gauged.is_absent || finding.advice.stage == Stage::same)) {
        // One run may be cut short by bad luck.
        std::vector<Node> ends = {own->good, own->bad};
        std::erase_if(ends, [&](Node end) { return own->at(end).size() > 1; });
        finding.advice = {ends.empty() ? Stage::undecided : Stage::ends, ends};
        finding.advice.ends_differ = 1;
      }
      outcome_.findings.push_back(std::move(finding));
    }
  }

  /// Whether to spend runs on the ends for this metric's sake.
  [[nodiscard]] bool deserves_end_runs(const Finding& finding) const {
    const std::vector<Finding>& all = outcome_.findings;
    const auto has_regressed = [](const Finding& each) { return each.advice.stage > Stage::same; };
    if (all.size() == 1 || finding.advice.ends_differ > 0.5) {
      return true;
    }
    if (finding.gauged.evidence.is_binary) {
      return plan_.criteria.is_flaky && std::ranges::none_of(all, has_regressed);
    }
    // Another metric's search has sampled the whole range already.
    return std::ranges::none_of(all, has_regressed) || finding.gauged.evidence.readings.size() < 4;
  }

  std::vector<Node> consult(Progress& progress) {
    assess(lab_.width(true));
    is_timed_ = std::ranges::any_of(outcome_.findings, [](const Finding& finding) {
      return finding.metric == Metric::time &&
             (finding.advice.stage == Stage::ends || finding.advice.stage == Stage::searching);
    });
    if (lab_.width(is_timed_) != lab_.width(true)) {
      assess(lab_.width(is_timed_));
    }
    for (const Stage stage : {Stage::searching, Stage::ends}) {
      for (Finding& finding : outcome_.findings) {
        if (finding.advice.stage != stage) {
          continue;
        }
        if (stage == Stage::searching || deserves_end_runs(finding)) {
          progress.metric = finding.metric;
          progress.candidates = finding.advice.candidates.size();
          progress.expected_runs = finding.advice.expected_runs;
          return finding.advice.probes;
        }
        finding.advice.stage = Stage::same;
      }
    }
    return {};
  }

  /// Without --max-runs: about three times what a change of 2 standard deviations takes.
  [[nodiscard]] std::size_t runs_left() {
    if (plan_.max_runs && lab_.records().size() - lab_.runs() >= *plan_.max_runs) {
      return 0;  // builds that fail cost time too
    }
    if (plan_.max_runs) {
      return *plan_.max_runs - std::min(*plan_.max_runs, lab_.runs());
    }
    std::size_t culprits = 1;
    for (const Finding& finding : outcome_.findings) {
      culprits += finding.advice.suspects.size() + finding.changes.size();
      // A pass or a failure says far less than a number does.
      culprits +=
          finding.gauged.evidence.is_binary && finding.advice.stage == Stage::searching ? 1 : 0;
    }
    const std::size_t limit = culprits * (10 * noiseless_runs(space_.graph) - 20);
    const auto spent = std::ranges::count_if(trials().all, [&](const Trial& trial) {
      return !is_untestable(*trial.record, plan_.criteria);
    });
    return limit - std::min(limit, static_cast<std::size_t>(spent));
  }

  bool measure(std::vector<Node> probes, Progress& progress) {
    probes.resize(std::min({probes.size(), lab_.width(is_timed_), runs_left()}));
    if (probes.empty()) {
      outcome_.stop = Stop::out_of_runs;
      return false;
    }
    std::vector<Subject> subjects;
    for (const Node node : probes) {
      subjects.push_back(space_.subjects[node]);
      progress.probes.push_back(space_.labels[node]);
    }
    plan_.show(progress);
    if (!lab_.measure(subjects, is_timed_)) {
      outcome_.stop = Stop::interrupted;
    }
    return outcome_.stop == Stop::finished;
  }

  const Space& space_;
  const Plan& plan_;
  Lab& lab_;
  std::map<Subject, Node> nodes_;
  bool is_timed_ = seeks(Metric::time);
  Outcome outcome_;
};

}  // namespace

Outcome search(const Space& space, const Plan& plan, Lab& lab) {
  return Search(space, plan, lab).run();
}

}  // namespace ulpgate::bisect

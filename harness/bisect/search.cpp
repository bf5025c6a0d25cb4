#include "harness/bisect/search.h"

#include <algorithm>
#include <limits>

#include "harness/bisect/assessor.h"
#include "harness/bisect/early/cutoff.h"
#include "harness/bisect/progress.h"
#include "harness/bisect/run/job.h"
#include "harness/bisect/set_up.h"
#include "harness/runs/statistics.h"

namespace ulpgate::bisect {
namespace {

bool could_not_start(const Record& record) {
  return record.status == Status::ran && lacks_program(record.ending);
}

bool has_regressed(const Finding& finding) {
  return finding.next_step.stage > Stage::same;
}

/// In runs. Beyond a few, favouring what is built would take more runs than the limit allows.
double cost_of_build(const Trials& trials) {
  constexpr double highest = 2;
  std::vector<double> builds;
  std::vector<double> seconds;
  for (const auto& [node, record] : trials.all) {
    if (record->has_run()) {
      seconds.push_back(record->seconds);
    }
    if (record->has_run() && record->build_seconds > 0) {
      builds.push_back(record->build_seconds);
    }
  }
  const double build = runs::median(builds);
  return build < 1 ? 0 : std::min(build / runs::median(seconds), highest);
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
      std::vector<Node> probes = vet_set_up();
      if (probes.empty() && outcome_.stop == Stop::finished) {
        probes = vet_ends();
      }
      if (outcome_.stop != Stop::finished) {
        outcome_.findings.clear();
      }
      const Finding* served =
          probes.empty() && outcome_.stop == Stop::finished ? consult() : nullptr;
      probes = served == nullptr ? probes : served->next_step.probes;
      progress_.tell_results(outcome_);
      if (probes.empty() || !measure(probes, served)) {
        return outcome_;
      }
    }
  }

 private:
  Trials& trials() { return outcome_.trials; }

  [[nodiscard]] bool seeks(Metric metric) const { return plan_.criteria.seeks(metric); }

  void gather() {
    trials().all.clear();
    trials().built.clear();
    for (const Record& record : prober_.records()) {
      if (const auto found = nodes_.find(record.subject); found != nodes_.end()) {
        trials().all.push_back({found->second, &record});
        if (prober_.has_build(record.subject)) {
          trials().built.insert(found->second);
        }
      }
    }
    trials().build_cost = cost_of_build(trials());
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
    const auto is_inner_run = [&](const Trial& trial) {
      return trial.node != trials().good && trial.node != trials().bad && trial.record->has_run();
    };
    if (plan_.rewrites_pins && untestable_streak(trials(), plan_.criteria) > 4 &&
        std::ranges::none_of(trials().all, is_inner_run)) {
      return stop(Stop::nothing_builds, trials().all.back().record);
    }
    return untestable_streak(trials(), plan_.criteria) >= patience ? std::vector{trials().good}
                                                                   : std::vector<Node>();
  }

  /// Runs each end once, and stops the search if they cannot serve as ends.
  std::vector<Node> vet_ends() {
    const Trials whole = whole_runs(trials());
    const std::vector<const Record*> goods = whole.at(whole.good);
    const std::vector<const Record*> bads = whole.at(whole.bad);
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
      std::erase_if(ends, [&](Node end) { return !whole.at(end).empty(); });
      return ends;
    }
    // One failure may be bad luck, at either end.
    const std::size_t tries = (plan_.criteria.is_flaky ? 4 : 2) - (plan_.is_scouting ? 1 : 0);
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
    if (!is_sound(goods.front()) || plan_.criteria.metrics.back() <= Metric::crash ||
        (seeks(Metric::crash) && (bads.empty() || !std::ranges::all_of(bads, is_sound)))) {
      return false;
    }
    return std::ranges::all_of(plan_.criteria.metrics, [&](Metric metric) {
      return metric == Metric::crash ||
             read_metric(metric, whole_runs(trials()), plan_.criteria).is_absent;
    });
  }

  /// Whether to spend runs on the ends for this metric's sake.
  [[nodiscard]] bool deserves_end_runs(const Finding& finding) const {
    const std::vector<Finding>& all = outcome_.findings;
    if (plan_.is_scouting) {
      // An older end will be tried next, and adds to the evidence of this one.
      const Evidence& evidence = finding.measured.evidence;
      return finding.measured.doubt.empty() &&
             (finding.next_step.ends_differ > 0.5 ||
              (!evidence.is_binary && evidence.readings.size() < 3));
    }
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

  [[nodiscard]] static bool is_open(const Finding& finding) {
    return finding.next_step.stage == Stage::ends || finding.next_step.stage == Stage::searching;
  }

  /// The finding that the next probes serve, if any needs more.
  const Finding* consult() {
    std::vector<Finding>& findings = outcome_.findings;
    findings = assessor_.assess(trials(), prober_.width(true));
    is_timed_ = std::ranges::any_of(findings, [&](const Finding& finding) {
      return plan_.criteria.is_timed(finding.metric) && is_open(finding);
    });
    if (prober_.width(is_timed_) != prober_.width(true)) {
      findings = assessor_.assess(trials(), prober_.width(is_timed_));
    }
    if (plan_.is_scouting && has_scouted()) {
      return nullptr;
    }
    for (const Stage stage : {Stage::searching, Stage::ends}) {
      for (Finding& finding : findings) {
        if (finding.next_step.stage != stage) {
          continue;
        }
        if (stage == Stage::searching || deserves_end_runs(finding)) {
          return &finding;
        }
        finding.next_step.stage = Stage::same;
      }
    }
    return nullptr;
  }

  /// Leaves only the findings by which the good end may be better. Returns whether one shows that
  /// it is.
  bool has_scouted() {
    const bool has_nan = std::ranges::all_of(
        trials().at(trials().good), [](const Record* record) { return ends_in_nan(record->run); });
    std::erase_if(outcome_.findings,
                  [&](const Finding& finding) { return has_nan || !finding.measured.is_worse; });
    return std::ranges::any_of(outcome_.findings, has_regressed);
  }

  [[nodiscard]] ProbeOptions options_for(const Finding* served) const {
    ProbeOptions options{is_timed_, cutoff_at_nan(outcome_.trials, plan_.criteria)};
    if (served == nullptr) {
      return options;
    }
    options.cutoff.last_step = served->needs_whole_runs ? std::nullopt : served->horizon;
    for (const Finding& other : outcome_.findings) {
      // A few steps more may serve another metric too.
      if (served->horizon && options.cutoff.last_step && !other.has_left_horizon &&
          (other.horizon <= 2 * *served->horizon ||
           (is_open(other) && other.next_step.ends_differ > 0.5))) {
        options.cutoff.last_step = std::max(options.cutoff.last_step, other.horizon);
      }
    }
    if (served->next_step.stage == Stage::searching) {
      options.benchmarks = served->measured.benchmarks;
    }
    return options;
  }

  /// Without --max-runs: about three times what a change of 2 standard deviations takes.
  [[nodiscard]] std::size_t runs_left() {
    if (plan_.max_runs) {
      return runs_allowed(plan_, prober_);
    }
    std::size_t culprits = 1;
    for (const Finding& finding : outcome_.findings) {
      culprits += finding.next_step.suspects.size() + finding.changes.size();
      // A pass or a failure says far less than a number does.
      culprits += finding.measured.evidence.is_binary && finding.next_step.stage == Stage::searching
                      ? 1
                      : 0;
      culprits += finding.has_left_horizon ? 1 : 0;
    }
    const std::size_t limit = culprits * (10 * noiseless_runs(space_.graph) - 20);
    const auto spent = std::ranges::count_if(trials().all, [&](const Trial& trial) {
      const auto skips = [&](const Finding& finding) {
        return finding.measured.evidence.skipped.contains(trial.node);
      };
      const bool is_mismatch = plan_.criteria.may_mismatch && !outcome_.findings.empty() &&
                               std::ranges::all_of(outcome_.findings, skips);
      return !is_untestable(*trial.record, plan_.criteria) && !is_mismatch;
    });
    return limit - std::min(limit, static_cast<std::size_t>(spent));
  }

  bool measure(std::vector<Node> probes, const Finding* served) {
    probes.resize(std::min({probes.size(), prober_.width(is_timed_), runs_left()}));
    if (probes.empty()) {
      outcome_.stop = Stop::out_of_runs;
      outcome_.max_runs = plan_.max_runs;
      return false;
    }
    std::vector<Subject> subjects;
    std::ranges::transform(probes, std::back_inserter(subjects),
                           [&](Node node) { return space_.subjects[node]; });
    const ProbeOptions options = options_for(served);
    progress_.tell_probes(probes, served, options.cutoff);
    if (!prober_.measure(subjects, options)) {
      outcome_.stop = Stop::interrupted;
    }
    return outcome_.stop == Stop::finished;
  }

  const Space& space_;
  const Plan& plan_;
  Prober& prober_;
  Assessor assessor_{space_, plan_.criteria};
  Progress progress_{space_, plan_, prober_};
  std::map<Subject, Node> nodes_;
  bool is_timed_ = plan_.criteria.is_timed(plan_.criteria.metrics.back());
  Outcome outcome_;
};

}  // namespace

Outcome search(const Space& space, const Plan& plan, Prober& prober) {
  return Search(space, plan, prober).run();
}

std::size_t runs_allowed(const Plan& plan, const Prober& prober) {
  const std::size_t limit = plan.max_runs.value_or(std::numeric_limits<std::size_t>::max());
  // Builds that fail cost time too.
  return prober.records().size() - prober.runs() >= limit ? 0
                                                          : limit - std::min(limit, prober.runs());
}

}  // namespace ulpgate::bisect

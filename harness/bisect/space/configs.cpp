// Finds the settings that bring a failure on. The differences are put in a row and taken from the
// bad file one after another; the one at which the failure starts is needed. It is kept, and the
// search is repeated among those before it, until the kept ones fail by themselves.

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <span>

#include "harness/base/text.h"
#include "harness/bisect/bisection.h"

namespace ulpgate::bisect {
namespace {

using Taken = std::set<std::size_t>;

/// Stands for a set of settings, and grows by one at a time, so that a row of them costs little.
class Key {
 public:
  explicit Key(const Taken& taken) {
    std::ranges::for_each(taken, [&](std::size_t each) { add(each); });
  }
  void add(std::size_t setting) { sum_ += std::hash<std::string>()(std::to_string(setting)); }
  [[nodiscard]] Subject subject() const { return {.value = std::to_string(sum_)}; }

 private:
  std::size_t sum_ = 0;
};

/// The good config, and then configs that each have some more settings than the last.
struct Row {
  Space space;
  std::vector<Taken> additions;

  [[nodiscard]] Taken at(Node node) const {
    Taken taken;
    for (const Taken& each : std::span(additions).first(node + 1)) {
      taken.insert(each.begin(), each.end());
    }
    return taken;
  }
};

/// Writes a config out only when it is run.
class ConfigProber : public Prober {
 public:
  ConfigProber(const ConfigPair& configs, Prober& prober) : configs_(configs), prober_(prober) {
    for (const Record& record : prober.records()) {
      records_.emplace_back(record).subject =
          Key(configs.taken_in(record.subject.config)).subject();
    }
  }

  Outcome search_in(const Row& row, const Plan& plan) {
    row_ = &row;
    return search(row.space, plan, *this);
  }

  [[nodiscard]] const std::deque<Record>& records() const override { return records_; }
  [[nodiscard]] std::size_t width(bool is_timed) const override { return prober_.width(is_timed); }

  bool measure(const std::vector<Subject>& subjects, const ProbeOptions& options) override {
    std::vector<Subject> configs;
    std::map<Subject, Subject> keys;
    for (const Subject& subject : subjects) {
      const std::vector<Subject>& all = row_->space.subjects;
      const auto node = static_cast<Node>(std::ranges::find(all, subject) - all.begin());
      keys[configs.emplace_back(Subject{.config = configs_.mixed(row_->at(node))})] = subject;
    }
    const bool has_all = prober_.measure(configs, options);
    while (records_.size() < prober_.records().size()) {
      Record& record = records_.emplace_back(prober_.records()[records_.size()]);
      record.subject = keys.at(record.subject);
    }
    return has_all;
  }

 private:
  const ConfigPair& configs_;
  Prober& prober_;
  const Row* row_ = nullptr;
  std::deque<Record> records_;
};

class SettingSearch {
 public:
  SettingSearch(const ConfigPair& configs, const Plan& plan, Prober& prober)
      : configs_(configs), plan_(plan), prober_(configs, prober) {}

  Result run() {
    std::vector<std::size_t> all(configs_.differences().size());
    std::iota(all.begin(), all.end(), 0);
    const Row row = row_of({}, all);
    const Outcome outcome = prober_.search_in(row, plan_);
    result_ = conclude(row.space, outcome, plan_.criteria);
    if (result_.verdict != Verdict::found && result_.verdict != Verdict::ambiguous) {
      return result_;
    }
    result_.verdict = Verdict::found;
    result_.culprits.clear();
    result_.candidates.clear();
    result_.notes.clear();
    for (const Finding& finding : outcome.findings) {
      if (!finding.next_step.suspects.empty()) {
        narrow(finding, row);
      }
    }
    return result_;
  }

 private:
  [[nodiscard]] Label label_of(const Taken& taken) const {
    const auto name = [&](std::size_t place) { return configs_.differences()[place].name; };
    if (taken.empty() || taken.size() == configs_.differences().size()) {
      return {taken.empty() ? "the good config" : "the bad config"};
    }
    return {taken.size() <= 3
                ? join(taken, name)
                : fmt::format("{} settings up to {}", taken.size(), name(*taken.rbegin()))};
  }

  [[nodiscard]] Row row_of(const std::vector<Taken>& additions) const {
    Row row{{chain(additions.size() + 1), {}, {}}, {Taken()}};
    row.additions.insert(row.additions.end(), additions.begin(), additions.end());
    Taken taken;
    Key key(taken);
    for (const Taken& more : row.additions) {
      taken.insert(more.begin(), more.end());
      std::ranges::for_each(more, [&](std::size_t each) { key.add(each); });
      row.space.subjects.push_back(key.subject());
      row.space.labels.push_back(label_of(taken));
    }
    return row;
  }

  /// The good config, then `kept` if there are any, and then those with one more of `rest` each.
  [[nodiscard]] Row row_of(const Taken& kept, const std::vector<std::size_t>& rest) const {
    std::vector<Taken> additions(kept.empty() ? 0 : 1, kept);
    for (const std::size_t setting : rest) {
      additions.push_back({setting});
    }
    Row row = row_of(additions);
    // As likely as not, the kept ones are all that it takes.
    row.space.graph.weights[1] = kept.empty() ? 1 : std::max(static_cast<double>(rest.size()), 1.0);
    return row;
  }

  /// The suspect that comes last in the row. Nothing if the search could not finish.
  std::optional<Suspect> last_suspect(const Row& row, Metric metric) {
    Plan plan = plan_;
    plan.criteria.metrics = {metric};
    const Outcome outcome = prober_.search_in(row, plan);
    last_ = result_of(row.space, outcome, plan.criteria);
    for (Measurement& each : last_.measurements) {
      each.is_bad_end = each.label.id == "the bad config";
      const auto known = std::ranges::find(result_.measurements, each.folders.front(),
                                           [](auto& other) { return other.folders.front(); });
      *(known == result_.measurements.end() ? result_.measurements.insert(known, each) : known) =
          each;
    }
    if (outcome.stop != Stop::finished || outcome.findings.empty() ||
        outcome.findings.front().next_step.suspects.empty()) {
      return std::nullopt;
    }
    return outcome.findings.front().next_step.suspects.back();
  }

  /// Configs between two nodes could not be run. Returns the one setting among theirs that does it
  /// alone, or else all of them.
  Taken resolve(const Taken& before, const Taken& after, Metric metric) {
    Taken group;
    std::ranges::set_difference(after, before, std::inserter(group, group.end()));
    for (const std::size_t setting : group.size() > 1 ? group : Taken()) {
      Taken tried = before;
      tried.insert(setting);
      Taken others = group;
      others.erase(setting);
      const Row row = row_of(std::vector{tried, others});
      if (const auto suspect = last_suspect(row, metric);
          suspect && suspect->nodes == std::vector<Node>{1}) {
        return {setting};
      }
    }
    return group;
  }

  void narrow(const Finding& finding, Row row) {
    Taken kept;
    double confidence = 1;
    std::optional<Suspect> suspect = finding.next_step.suspects.back();
    for (; suspect; suspect = last_suspect(row, finding.metric)) {
      confidence *= suspect->confidence;
      const Taken after = row.at(suspect->nodes.back());
      if (after == kept) {
        name(kept, confidence);
        return;
      }
      Taken before = row.at(suspect->nodes.front() - 1);
      before.insert(kept.begin(), kept.end());
      std::vector<std::size_t> rest;
      std::ranges::set_difference(before, kept, std::back_inserter(rest));
      const Taken needed = resolve(before, after, finding.metric);
      if (needed.size() > 1) {
        result_.notes.push_back(fmt::format("These run only when they change together: {}.",
                                            join(settings_of(needed), &Setting::name)));
      }
      kept.insert(needed.begin(), needed.end());
      row = row_of(kept, rest);
    }
    result_.verdict = Verdict::inconclusive;
    std::ranges::move(last_.notes, std::back_inserter(result_.notes));
    for (const Setting& setting : settings_of(row.at(row.additions.size() - 1))) {
      result_.candidates.push_back({setting.name});
    }
  }

  [[nodiscard]] std::vector<Setting> settings_of(const Taken& taken) const {
    std::vector<Setting> settings;
    for (const std::size_t place : taken) {
      settings.push_back(configs_.differences()[place]);
    }
    return settings;
  }

  void name(const Taken& kept, double confidence) {
    Culprit culprit = last_.culprits.back();
    culprit.confidence = confidence;
    culprit.settings = settings_of(kept);
    culprit.label = {join(culprit.settings, &Setting::name)};
    // The search knew its configs by their keys.
    culprit.subject = {.config = configs_.mixed(kept)};
    culprit.parent = Subject{.config = configs_.mixed({})};
    result_.culprits.push_back(std::move(culprit));
  }

  const ConfigPair& configs_;
  const Plan& plan_;
  ConfigProber prober_;
  Result result_;
  Result last_;  ///< of the latest search
};

}  // namespace

Result bisect_settings(const ConfigPair& configs, const Plan& plan, Prober& prober) {
  return SettingSearch(configs, plan, prober).run();
}

}  // namespace ulpgate::bisect

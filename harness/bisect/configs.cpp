// Finds the settings that bring a failure on. The differences are put in a row and taken from the
// bad file one after another; the one at which the failure starts is needed. It is kept, and the
// search is repeated among those before it, until the kept ones fail by themselves.

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "harness/base/text.h"
#include "harness/bisect/bisection.h"

namespace ulpgate::bisect {
namespace {

using Taken = std::set<std::size_t>;

struct Row {
  Space space;
  std::vector<Taken> sets;
};

class SettingSearch {
 public:
  SettingSearch(const ConfigPair& configs, const Plan& plan, Lab& lab)
      : configs_(configs), plan_(plan), lab_(lab) {}

  Result run() {
    std::vector<std::size_t> all(configs_.differences().size());
    std::iota(all.begin(), all.end(), 0);
    const Row row = row_of({}, all);
    const Outcome outcome = search(row.space, plan_, lab_);
    result_ = conclude(row.space, outcome, plan_.criteria);
    if (result_.verdict != Verdict::found && result_.verdict != Verdict::ambiguous) {
      return result_;
    }
    result_.verdict = Verdict::found;
    result_.culprits.clear();
    result_.candidates.clear();
    result_.notes.clear();
    for (const Finding& finding : outcome.findings) {
      if (!finding.advice.suspects.empty()) {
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

  /// The good config, then `kept` if there are any, and then those with one more of `rest` each.
  [[nodiscard]] Row row_of(Taken kept, const std::vector<std::size_t>& rest) const {
    Row row{{}, {Taken()}};
    if (!kept.empty()) {
      row.sets.push_back(kept);
    }
    const bool has_kept = !kept.empty();
    for (const std::size_t setting : rest) {
      kept.insert(setting);
      row.sets.push_back(kept);
    }
    row.space.graph = chain(row.sets.size());
    // As likely as not, the kept ones are all that it takes.
    row.space.graph.weights[1] = has_kept ? std::max(static_cast<double>(rest.size()), 1.0) : 1;
    for (const Taken& taken : row.sets) {
      row.space.subjects.push_back({.config = configs_.mixed(taken)});
      row.space.labels.push_back(label_of(taken));
    }
    return row;
  }

  /// The suspect that comes last in the row. Nothing if the search could not finish.
  std::optional<Suspect> last_suspect(const Row& row, Metric metric) {
    Plan plan = plan_;
    plan.criteria.metrics = {metric};
    const Outcome outcome = search(row.space, plan, lab_);
    last_ = result_of(row.space, outcome, plan.criteria);
    for (Measurement& each : last_.measurements) {
      each.is_bad_end = each.label.id == "the bad config";
      const auto known = std::ranges::find(result_.measurements, each.folders.front(),
                                           [](auto& other) { return other.folders.front(); });
      *(known == result_.measurements.end() ? result_.measurements.insert(known, each) : known) =
          each;
    }
    if (outcome.stop != Stop::finished || outcome.findings.empty() ||
        outcome.findings.front().advice.suspects.empty()) {
      return std::nullopt;
    }
    return outcome.findings.front().advice.suspects.back();
  }

  /// Configs between two nodes could not be run. Returns the one setting among theirs that does it
  /// alone, or else all of them.
  Taken resolve(const Taken& before, const Taken& after, Metric metric) {
    Taken group;
    std::ranges::set_difference(after, before, std::inserter(group, group.end()));
    for (const std::size_t setting : group.size() > 1 ? group : Taken()) {
      Taken tried = before;
      tried.insert(setting);
      Row row = row_of(tried, {});
      row.space.graph = chain(3);
      row.space.subjects.push_back({.config = configs_.mixed(after)});
      row.space.labels.push_back(label_of(after));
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
    std::optional<Suspect> suspect = finding.advice.suspects.back();
    for (; suspect; suspect = last_suspect(row, finding.metric)) {
      confidence *= suspect->confidence;
      const Taken& after = row.sets[suspect->nodes.back()];
      if (after == kept) {
        name(kept, confidence);
        return;
      }
      Taken before = row.sets[suspect->nodes.front() - 1];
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
    for (const Setting& setting : settings_of(row.sets.back())) {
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
    result_.culprits.push_back(std::move(culprit));
  }

  const ConfigPair& configs_;
  const Plan& plan_;
  Lab& lab_;
  Result result_;
  Result last_;  ///< of the latest search
};

}  // namespace

Result bisect_settings(const ConfigPair& configs, const Plan& plan, Lab& lab) {
  return SettingSearch(configs, plan, lab).run();
}

}  // namespace ulpgate::bisect

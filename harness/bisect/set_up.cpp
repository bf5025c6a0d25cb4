#include "harness/bisect/set_up.h"

#include <algorithm>
#include <span>

namespace ulpgate::bisect {

std::size_t untestable_streak(const Trials& trials, const Criteria& criteria) {
  std::size_t streak = 0;
  for (const Trial& trial : trials.all) {
    streak = is_untestable(*trial.record, criteria) ? streak + 1 : 0;
  }
  return streak;
}

const Record* probe_that_stopped_working(const Trials& trials, const Criteria& criteria) {
  const auto has_worked = [&](const Trial& trial) {
    return std::ranges::any_of(trials.at(trial.node), [&](const Record* record) {
      return !is_untestable(*record, criteria);
    });
  };
  const std::span streak = std::span(trials.all).last(untestable_streak(trials, criteria));
  return std::ranges::count_if(streak, has_worked) > 2 ? streak.back().record : nullptr;
}

const Record* run_that_resumed(const Trials& trials) {
  std::map<Node, runs::Step> starts;
  int silent = 0;
  for (const auto& [node, record] : trials.all) {
    if (record->status != Status::ran || record->ending.code != 0) {
      continue;
    }
    const runs::Curve& curve = record->run.progress();
    silent += curve.empty() ? 1 : 0;  // one log may be lost by bad luck
    const auto first = starts.find(node);
    if (first == starts.end()) {
      if (curve.size() > 1) {
        // A bar's first drawing comes at no fixed step.
        starts[node] = curve[0].step + (curve.back().step - curve[0].step) / 4;
      }
    } else if (curve.empty() ? silent > 1 : curve[0].step > first->second) {
      return record;
    }
  }
  return nullptr;
}

}  // namespace ulpgate::bisect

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

namespace {

/// A run that was ended early could not remove its checkpoint, and the next starts from there.
const Record* run_after_leftover(const Trials& trials) {
  runs::Step usual_start = 0;
  const runs::Curve* ended = nullptr;
  for (const Trial& trial : trials.all) {
    const runs::Curve& curve = trial.record->run.progress();
    if (curve.empty()) {
      continue;
    }
    if (ended != nullptr &&
        curve[0].step > std::max(usual_start + curve.stride(), ended->back().step / 2)) {
      return trial.record;
    }
    usual_start = std::max(usual_start, curve[0].step);
    ended = trial.record->is_whole() ? nullptr : &curve;
  }
  return nullptr;
}

}  // namespace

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
      if (curve.size() > 1 && record->is_whole()) {
        // A bar's first drawing comes at no fixed step.
        starts[node] = curve[0].step + (curve.back().step - curve[0].step) / 4;
      }
    } else if (curve.empty() ? silent > 1 : curve[0].step > first->second) {
      return record;
    }
  }
  return run_after_leftover(trials);
}

}  // namespace ulpgate::bisect

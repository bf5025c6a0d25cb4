#include "harness/history/proposal.h"

#include <algorithm>

#include "harness/runs/date.h"

namespace ulpgate::history {

Timeline timeline_with(History& history, std::vector<Entry> entries, const std::string& base) {
  const std::string branch = keep_branch(history, base);
  const std::int64_t time =
      std::ranges::max(history.entries, {}, &Entry::time).time + runs::seconds_a_day;
  for (Entry& entry : entries) {
    entry.branch = branch;
    entry.time = time;
    history.entries.push_back(std::move(entry));
  }
  // What is accepted on the base excuses nothing new.
  history.marks.clear();
  return timeline_of(history, branch);
}

Proposal judge_last_night(const Timeline& timeline, bool is_partial) {
  const std::int64_t base_night = night_of(*timeline.nights.back()) - 1;
  Proposal proposal{alerts_of(timeline)};
  for (Alert& alert : proposal.alerts) {
    std::erase_if(alert.members, [&](const Alert::Member& each) {
      if (each.change->kind == Change::Kind::missing) {
        return is_partial || night_of(*each.series->moments.back().entry) < base_night;
      }
      return !each.series->is_current || each.change->place + 1 < each.series->moments.size();
    });
  }
  std::erase_if(proposal.alerts, [](const Alert& each) { return each.members.empty(); });
  bool lacks_baseline = false;
  for (const Series& series : timeline.series) {
    if (series.is_current) {
      ++(series.moments.size() > 1 ? proposal.compared : proposal.fresh);
      // Another machine's times say nothing of this one's.
      lacks_baseline =
          lacks_baseline || (series.moments.size() == 1 &&
                             std::ranges::any_of(timeline.series, [&](const Series& other) {
                               Key key = other.key;
                               key.machine = series.key.machine;
                               return &other != &series && key == series.key;
                             }));
    }
  }
  proposal.verdict = verdict_of(proposal.alerts);
  if (proposal.verdict == Verdict::pass && (proposal.compared == 0 || lacks_baseline)) {
    proposal.verdict = Verdict::inconclusive;
  }
  return proposal;
}

}  // namespace ulpgate::history

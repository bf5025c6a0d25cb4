#include "harness/history/alerts.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

#include "harness/base/hash.h"
#include "harness/base/strings.h"
#include "harness/results/coverage.h"
#include "harness/runs/date.h"

namespace ulpgate::history {
namespace {

using Member = Alert::Member;

std::int64_t night_at(const Member& member, std::size_t place) {
  return night_of(*member.series->moments[place].entry);
}

/// The cause came after the first of these nights, and by the second.
struct Span {
  std::int64_t after;
  std::int64_t until;

  [[nodiscard]] Span within(const Span& other) const {
    return {std::max(after, other.after), std::min(until, other.until)};
  }
  [[nodiscard]] std::int64_t length() const { return until - after; }
};

Span span_of(const Member& member, bool as_drift) {
  const Change& change = *member.change;
  const std::int64_t until = night_at(member, as_drift ? change.drift_last : change.latest);
  const std::size_t first = as_drift ? change.drift_first : change.earliest;
  if (change.kind == Change::Kind::missing) {
    return {until, until + 1};
  }
  // Two commits may be tested in one night.
  return {std::min(first == 0 ? until : night_at(member, as_drift ? first - 1 : change.last_good),
                   until - 1),
          until};
}

AlertKind kind_of(const Change& change) {
  switch (change.kind) {
    case Change::Kind::failure:
      return AlertKind::failure;
    case Change::Kind::undecided:
      return AlertKind::undecided;
    case Change::Kind::missing:
      return AlertKind::missing;
    default:
      return change.is_drift() ? AlertKind::drift : AlertKind::step;
  }
}

/// A wrong result does more harm than a worse model, that more than a slower one, and that more
/// than an error which is still within its budget.
std::pair<int, double> harm_of(const Member& member) {
  static const std::map<std::string, int> by_metric = {
      {"loss", 5}, {"score", 5}, {"time", 4}, {"cost", 4}, {"count", 3}};
  static const std::map<Change::Kind, int> by_kind = {
      {Change::Kind::failure, 6}, {Change::Kind::undecided, 1}, {Change::Kind::missing, 0}};
  const Change& change = *member.change;
  if (const auto found = by_kind.find(change.kind); found != by_kind.end()) {
    return {found->second, 1};
  }
  const auto found = by_metric.find(member.series->key.metric);
  return {found == by_metric.end() ? 2 : found->second, std::abs(change.standing_size())};
}

std::string id_of(const Member& member) {
  return hash_of(fmt::format("{} {} {}", member.series->key.text(),
                             night_at(member, member.change->raised),
                             static_cast<int>(member.change->kind)))
      .substr(0, 8);
}

std::string marked_name(const Member& member) {
  return member.series->key.text() +
         (member.change->kind == Change::Kind::missing ? " missing" : "");
}

struct Group {
  Span span;  ///< that all its members allow, or for a drift its first member's
  Alert alert;

  [[nodiscard]] bool takes(const Member& member) const {
    const Change& change = *member.change;
    const AlertKind kind = kind_of(change);
    if (kind == AlertKind::drift) {
      const Span own = span_of(member, true);
      return alert.kind == kind &&
             2 * own.within(span).length() > std::min(own.length(), span.length());
    }
    const bool is_outlier = change.kind == Change::Kind::outlier;
    return (kind == alert.kind || (kind <= AlertKind::step && alert.kind <= AlertKind::step)) &&
           is_outlier == (alert.members.front().change->kind == Change::Kind::outlier) &&
           span_of(member, false).within(span).length() > 0;
  }

  [[nodiscard]] double drift_evidence() const {
    double sum = 0;
    for (const Member& member : alert.members) {
      sum += member.change->drift_evidence;
    }
    return sum;
  }
};

/// A drift is plain in some series before it is in others, where it still passes for a step.
void fold_into_drifts(std::vector<Group>& groups) {
  for (Group& group : groups) {
    const auto drift = std::ranges::find_if(groups, [&](const Group& each) {
      return each.alert.kind == AlertKind::drift && each.span.within(group.span).length() > 0;
    });
    if (group.alert.kind == AlertKind::step && drift != groups.end() &&
        group.drift_evidence() > 0) {
      std::ranges::move(std::exchange(group.alert.members, {}),
                        std::back_inserter(drift->alert.members));
    }
  }
  std::erase_if(groups, [](const Group& each) { return each.alert.members.empty(); });
}

/// The changes whose nights are surest come first, so that each of the vaguer ones joins an alert
/// and does not bridge two.
std::vector<Group> groups_of(std::vector<Member> members) {
  std::ranges::stable_sort(members, {}, [](const Member& each) {
    return each.change->is_drift() ? -each.change->drift_evidence
                                   : static_cast<double>(span_of(each, false).length());
  });
  std::vector<Group> groups;
  for (const Member& member : members) {
    const auto found =
        std::ranges::find_if(groups, [&](const Group& each) { return each.takes(member); });
    const AlertKind kind = kind_of(*member.change);
    Group& group =
        found != groups.end()
            ? *found
            : groups.emplace_back(Group{span_of(member, kind == AlertKind::drift), {.kind = kind}});
    group.alert.members.push_back(member);
    if (kind != AlertKind::drift) {
      group.span = group.span.within(span_of(member, false));
      group.alert.kind = std::min(group.alert.kind, kind);
    }
  }
  fold_into_drifts(groups);
  return groups;
}

/// The nearest nights of its members on the two sides of its span.
void find_ends(const Span& span, Alert& alert) {
  for (const Member& member : alert.members) {
    const std::vector<Moment>& moments = member.series->moments;
    const Change& change = *member.change;
    const bool is_drift = alert.kind == AlertKind::drift;
    const auto first_bad = static_cast<std::size_t>(
        std::ranges::lower_bound(moments, span.until, {},
                                 [](const Moment& each) { return night_of(*each.entry); }) -
        moments.begin());
    const Entry* bad =
        moments[std::min(std::max(first_bad, change.earliest), moments.size() - 1)].entry;
    alert.bad = alert.bad == nullptr || bad->time < alert.bad->time ? bad : alert.bad;
    std::size_t good = is_drift ? change.drift_first - 1 : change.last_good;
    while (!is_drift && good + 1 < change.latest && night_at(member, good + 1) <= span.after) {
      ++good;
    }
    if (change.place > 0 &&
        (alert.good == nullptr || moments[good].entry->time > alert.good->time) &&
        (!is_drift || change.is_drift())) {
      alert.good = moments[good].entry;
    }
  }
  const Member& lead = alert.members.front();
  alert.first = lead.series->moments[lead.change->place].entry;
  if (alert.first->time > alert.bad->time ||
      (alert.good != nullptr && alert.first->time <= alert.good->time &&
       alert.kind != AlertKind::drift)) {
    alert.first = alert.bad;
  }
}

const Mark* mark_on(const Member& member, const std::vector<Mark>& marks, const std::string& kind) {
  const Change& change = *member.change;
  const std::string series = marked_name(member);
  // Later nights may move the one on which a level was raised.
  const std::int64_t slack = change.is_of_level() ? 2 : 0;
  const auto found = std::ranges::find_if(marks, [&](const Mark& mark) {
    return mark.kind == kind && mark.series == series &&
           night_at(member, change.earliest) <= mark.last_night &&
           night_at(member, change.raised) >= mark.first_night &&
           night_at(member, change.last_raised) <= mark.last_night + slack;
  });
  return found == marks.end() ? nullptr : &*found;
}

/// Each series must have been accepted, but for a level that joins one of its own metric which was.
void find_marks(const std::vector<Mark>& marks, Alert& alert) {
  std::set<std::string> accepted_metrics;
  std::vector<const Member*> others;
  for (const Member& member : alert.members) {
    alert.culprit = alert.culprit == nullptr ? mark_on(member, marks, "culprit") : alert.culprit;
    if (const Mark* mark = mark_on(member, marks, "ack")) {
      alert.acceptance = mark;
      accepted_metrics.insert(member.change->is_of_level() ? member.series->key.metric : "");
    } else if (!member.change->fixed) {
      others.push_back(&member);
    }
  }
  const auto is_covered = [&](const Member* each) {
    return each->change->is_of_level() && accepted_metrics.contains(each->series->key.metric);
  };
  alert.acceptance = std::ranges::all_of(others, is_covered) ? alert.acceptance : nullptr;
}

/// A test runner's status cannot show one test's failure while another fails already.
bool has_failed_before(const Alert& alert, const Timeline& timeline) {
  return std::ranges::any_of(timeline.series, [&](const Series& series) {
    const auto moment = std::ranges::find(series.moments, alert.good, &Moment::entry);
    return series.key.metric == "test" && moment != series.moments.end() &&
           moment->sample.verdict == "fail";
  });
}

void settle(const Span& span, const Timeline& timeline, Alert& alert) {
  std::ranges::stable_sort(alert.members, std::greater(), [](const Member& each) {
    return std::pair(!each.change->fixed, harm_of(each));
  });
  alert.id = id_of(std::ranges::min(alert.members, {}, [](const Member& each) {
    return std::pair(night_at(each, each.change->raised), each.series->key);
  }));
  find_ends(span, alert);
  find_marks(timeline.marks, alert);
  alert.good_end_fails =
      alert.members.front().series->key.metric == "test" && has_failed_before(alert, timeline);
  const Change& lead = *alert.members.front().change;
  if (lead.fixed) {
    alert.state = lead.kind == Change::Kind::outlier ? AlertState::passed : AlertState::fixed;
  } else if (alert.acceptance != nullptr) {
    alert.state = AlertState::accepted;
  }
}

}  // namespace

bool Alert::is_new() const {
  return kind == AlertKind::step && state == AlertState::open &&
         std::ranges::all_of(members, [](const Member& each) {
           return each.change->place + 1 == each.series->moments.size();
         });
}

std::string Alert::bisect_command() const {
  if (kind > AlertKind::step || good == nullptr || good_end_fails) {
    return "";
  }
  for (const Member& member : members) {
    const Moment& moment = member.series->moments[member.change->place];
    const std::string command =
        history::bisect_command(*member.series, *member.change, good->commit, bad->commit);
    // One whose secrets have been taken out would not run.
    if (!(moment.sample.command + moment.entry->run).empty() && !contains(command, "***")) {
      return command;
    }
  }
  return "";
}

std::vector<Mark> Alert::marks(Mark mark) const {
  std::vector<Mark> all;
  for (const Member& member : members) {
    const Change& change = *member.change;
    mark.series = marked_name(member);
    mark.first_night = night_at(member, change.earliest);
    mark.last_night =
        night_at(member, change.is_drift() ? std::max(change.last_raised, change.drift_last)
                                           : change.last_raised);
    all.push_back(mark);
  }
  return all;
}

bool Alert::answers_to(const std::string& name) const {
  return std::ranges::count(members, name, id_of) > 0;
}

std::vector<Alert> alerts_of(const Timeline& timeline) {
  std::vector<Member> members;
  for (const Series& series : timeline.series) {
    for (const Change& change : series.changes) {
      if (!change.is_of_level() || series.key.sign() * change.size() > 0) {
        members.push_back({&series, &change});
      }
    }
  }
  std::vector<Alert> alerts;
  for (Group& group : groups_of(std::move(members))) {
    settle(group.span, timeline, group.alert);
    alerts.push_back(std::move(group.alert));
  }
  std::ranges::stable_sort(alerts, std::greater(), [](const Alert& each) {
    const auto [rank, size] = harm_of(each.members.front());
    const bool is_open = each.state == AlertState::open;
    return std::tuple(is_open, is_open ? rank : 0,
                      is_open ? size * std::log2(1 + static_cast<double>(each.members.size())) : 0,
                      each.first->time);
  });
  return alerts;
}

Verdict verdict_of(const std::vector<Alert>& alerts) {
  Coverage coverage;
  coverage.add(Verdict::pass);  // a history has at least one series
  for (const Alert& alert : alerts) {
    if (alert.state == AlertState::open) {
      coverage.add(alert.is_regression() ? Verdict::fail : Verdict::inconclusive);
    }
  }
  return ulpgate::verdict_of(coverage);
}

}  // namespace ulpgate::history

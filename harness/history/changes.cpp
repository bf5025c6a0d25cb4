#include "harness/history/changes.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <span>

namespace ulpgate::history {
namespace {

/// The smallest change that counts, of the metrics that have a level.
const std::map<std::string, double>& min_shares() {
  static const std::map<std::string, double> shares = {{"error", 0.05},  {"time", 0.02},
                                                       {"count", 0.005}, {"loss", 0.001},
                                                       {"cost", 0.005},  {"score", 0.005}};
  return shares;
}

Change change_at(Change::Kind kind, std::size_t place, std::size_t last_good,
                 const Series& series) {
  return {{place, series.moments[last_good].sample.value, series.moments[place].sample.value, place,
           place, place, place, -HUGE_VAL},
          kind,
          last_good};
}

/// A failure lasts until a night passes. One that cannot decide neither ends nor starts it.
void add_verdicts(Series& series) {
  std::map<Change::Kind, std::size_t> open;
  std::size_t last_good = 0;
  for (std::size_t place = 0; place < series.moments.size(); ++place) {
    const int severity = severity_of(series.moments[place].sample.verdict);
    const Change::Kind kind = severity > 2 ? Change::Kind::failure : Change::Kind::undecided;
    std::erase_if(open, [&](const auto& each) {
      const bool is_over = severity < 2 || (each.first == Change::Kind::undecided && severity > 2);
      series.changes[each.second].fixed = is_over ? std::optional(place) : std::nullopt;
      return is_over;
    });
    if (severity < 2) {
      last_good = place;
    } else if (open.empty() || (severity > 2 && !open.contains(kind))) {
      open[kind] = series.changes.size();
      series.changes.push_back(change_at(kind, place, last_good, series));
    }
  }
}

/// A worsening is over once a later change leaves less of it than counts, or than the noise hides.
void find_fixes(std::span<Change> changes, const Sensitivity& sensitivity) {
  for (std::size_t place = 0; place < changes.size(); ++place) {
    Change& change = changes[place];
    const double slack =
        std::max(sensitivity.min_share, std::min(std::abs(change.size()) / 2, 2 * change.noise)) *
        std::abs(change.before);
    for (const Change& later : changes.subspan(place + 1)) {
      if (change.fixed || later.kind != Change::Kind::level ||
          sensitivity.worse * (later.after - change.recovered.value_or(change.after)) >= 0) {
        continue;
      }
      const bool is_back = sensitivity.worse * (later.after - change.before) <= slack;
      change.fixed = is_back ? std::optional(later.place) : std::nullopt;
      change.recovered = is_back ? std::nullopt : std::optional(later.after);
    }
  }
}

void add_levels(Series& series, const Timeline& timeline, Sensitivity sensitivity) {
  std::vector<double> values;
  std::vector<std::size_t> places;
  for (std::size_t place = 0; place < series.moments.size(); ++place) {
    if (const Sample& sample = series.moments[place].sample;
        sample.verdict == "pass" && std::isfinite(sample.value)) {
      values.push_back(sample.value);
      places.push_back(place);
    }
  }
  const std::string key = timeline.marks.empty() ? "" : series.key.text();
  for (const Mark& mark : timeline.marks) {
    if (mark.kind == "ack" && mark.series == key) {
      const auto after = std::ranges::upper_bound(
          places, mark.last_night, {},
          [&](std::size_t place) { return night_of(*series.moments[place].entry); });
      sensitivity.accepted.push_back(static_cast<std::size_t>(after - places.begin()) - 1);
    }
  }
  const std::size_t known = series.changes.size();
  for (const ChangePoint& point : change_points(values, sensitivity)) {
    Change change{point, point.passed ? Change::Kind::outlier : Change::Kind::level,
                  places[point.earliest - 1]};
    for (std::size_t* place : {&change.place, &change.earliest, &change.latest, &change.raised,
                               &change.last_raised, &change.drift_first, &change.drift_last}) {
      *place = places[*place];
    }
    if (const std::optional<std::size_t> passed = point.passed) {
      change.fixed = places[*passed];
    }
    series.changes.push_back(change);
  }
  find_fixes(std::span(series.changes).subspan(known), sensitivity);
}

Key on_any_machine(Key key) {
  key.machine.clear();
  return key;
}

/// A series that another machine has taken over is not missing.
void add_absences(Timeline& timeline) {
  constexpr std::size_t nights_missed = 30;  // after which a series counts as retired
  const std::vector<const Entry*>& nights = timeline.nights;
  const std::int64_t oldest =
      night_of(*nights[nights.size() - 1 - std::min(nights.size() - 1, nights_missed)]);
  std::map<Key, std::int64_t> latest;
  for (const Series& series : timeline.series) {
    std::int64_t& night = latest[on_any_machine(series.key)];
    night = std::max(night, night_of(*series.moments.back().entry));
  }
  for (Series& series : timeline.series) {
    const std::int64_t own = night_of(*series.moments.back().entry);
    const std::size_t last = series.moments.size() - 1;
    series.is_current = own == night_of(*nights.back());
    if (!series.is_current && (series.key.metric == "coverage" || own < oldest)) {
      // What is no longer run can no longer fail. Its level stays as it was left.
      for (Change& change : series.changes) {
        const bool goes_on = change.is_of_level() && latest[on_any_machine(series.key)] >= oldest;
        change.fixed = change.fixed || goes_on ? change.fixed : last;
      }
    } else if (!series.is_current && own == latest[on_any_machine(series.key)]) {
      series.changes.push_back(change_at(Change::Kind::missing, last, last, series));
    }
  }
}

}  // namespace

void find_changes(Timeline& timeline) {
  // It grows by doubling, so that one more series seldom changes what was raised before.
  std::set<Key> measured;
  for (const Series& series : timeline.series) {
    if (min_shares().contains(series.key.metric)) {
      measured.insert(on_any_machine(series.key));
    }
  }
  std::size_t count = 50;
  while (3 * count < 2 * measured.size()) {
    count *= 2;
  }
  for (Series& series : timeline.series) {
    add_verdicts(series);
    if (const auto least = min_shares().find(series.key.metric); least != min_shares().end()) {
      add_levels(series, timeline, {least->second, count, series.key.sign()});
    }
    std::ranges::stable_sort(series.changes, {}, &Change::place);
  }
  add_absences(timeline);
}

}  // namespace ulpgate::history

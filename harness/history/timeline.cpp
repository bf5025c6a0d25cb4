#include "harness/history/timeline.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

#include "harness/base/text.h"
#include "harness/history/change_points.h"
#include "harness/history/date.h"

namespace ulpgate::history {
namespace {

std::int64_t night_of(const Entry& entry) {
  return entry.time / seconds_a_day;
}

bool is_failing(const Moment& moment) {
  return severity_of(moment.sample.verdict) > 1;
}

void find_changes(Series& series, std::int64_t last_night, std::int64_t night_before) {
  static const std::map<std::string, double> least_shares = {
      {"error", 0.05}, {"time", 0.02}, {"count", 0.005}, {"loss", 0.001}};
  const std::vector<Moment>& moments = series.moments;
  std::vector<double> values;
  std::vector<std::size_t> places;
  for (std::size_t place = 0; place < moments.size(); ++place) {
    const Sample& sample = moments[place].sample;
    if (place > 0 && is_failing(moments[place]) && !is_failing(moments[place - 1])) {
      series.changes.push_back(
          {place, place - 1, moments[place - 1].sample.value, sample.value, true});
    }
    if (sample.verdict == "pass" && std::isfinite(sample.value)) {
      values.push_back(sample.value);
      places.push_back(place);
    }
  }
  const auto least = least_shares.find(series.key.metric);
  if (least != least_shares.end()) {
    for (const ChangePoint& point : change_points(values, least->second)) {
      series.changes.push_back(
          {places[point.place], places[point.place - 1], point.before, point.after});
    }
    std::ranges::stable_sort(series.changes, {}, &Change::place);
  }
  const std::int64_t own_night = night_of(*moments.back().entry);
  bool was_failing = false;
  for (const Moment& moment : moments) {
    was_failing = night_of(*moment.entry) < last_night ? is_failing(moment) : was_failing;
  }
  series.is_current = own_night == last_night;
  if (!series.is_current) {
    series.news = own_night == night_before ? News::missing : News::none;
  } else if (is_failing(moments.back())) {
    series.news = was_failing ? News::still_failing : News::broke;
  } else if (was_failing) {
    series.news = News::fixed;
  } else if (least != least_shares.end() && series.last().verdict == "pass" &&
             ends_in_a_jump(values, least->second)) {
    series.news = News::jumped;
  }
}

}  // namespace

Timeline timeline_of(std::vector<Entry>& entries) {
  std::ranges::stable_sort(entries, {}, &Entry::time);
  std::map<Key, std::vector<Moment>> all;
  std::set<std::int64_t> nights;
  for (Entry& entry : entries) {
    nights.insert(night_of(entry));
    for (Sample& sample : std::exchange(entry.samples, {})) {
      std::vector<Moment>& moments = all[sample.key];
      // The shards of one night are one moment.
      if (!moments.empty() && night_of(*moments.back().entry) == night_of(entry) &&
          moments.back().entry->commit == entry.commit) {
        moments.back().sample = merged({moments.back().sample, sample}).front();
      } else {
        moments.push_back({&entry, std::move(sample)});
      }
    }
  }
  Timeline timeline{{}, nights.size(), entries.empty() ? nullptr : &entries.back()};
  for (auto& [key, moments] : all) {
    find_changes(timeline.series.emplace_back(Series{key, std::move(moments)}), *nights.rbegin(),
                 nights.size() > 1 ? *std::next(nights.rbegin()) : -1);
  }
  return timeline;
}

std::string bisect_command(const Series& series, const Change& change) {
  const Moment& after = series.moments[change.place];
  std::string good = series.moments[change.previous].entry->commit;
  std::string bad = after.entry->commit;
  if (good == bad) {
    return "";
  }
  const std::string& metric = series.key.metric;
  // Of an improvement, the newer end is the good one. A loss that changes either way has diverged.
  if (!change.is_of_verdict && metric != "loss" && change.after < change.before) {
    std::swap(good, bad);
  }
  std::string run = after.sample.command.empty() ? after.entry->run : after.sample.command;
  std::string options = "--metric " + (metric == "count" ? "time --min-slowdown 0.5%" : metric);
  if (metric == "error" || metric == "golden") {
    options = "--metric exit --skip-exit 2,3";
    run += change.is_of_verdict || run.empty()
               ? ""
               : fmt::format(" --max-budget {:.3g}%", 50 * (change.before + change.after));
  } else if (metric == "run") {
    options = "--metric auto";
  }
  return fmt::format(
      "ulpgate bisect --good {} --bad {} {}{} --run {}", shell_quoted(good), shell_quoted(bad),
      options, after.entry->build.empty() ? "" : " --build " + shell_quoted(after.entry->build),
      shell_quoted(run.empty() ? "YOUR COMMAND" : run));
}

}  // namespace ulpgate::history

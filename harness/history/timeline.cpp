#include "harness/history/timeline.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

#include "harness/base/text.h"
#include "harness/history/change_points.h"
#include "harness/results/coverage.h"
#include "harness/runs/date.h"
#include "harness/runs/statistics.h"

namespace ulpgate::history {
namespace {

std::int64_t night_of(const Entry& entry) {
  return entry.time / runs::seconds_a_day;
}

bool is_failing(const Moment& moment) {
  return severity_of(moment.sample.verdict) > 1;
}

bool fails_before(const std::vector<Moment>& moments, std::int64_t night) {
  bool fails = false;
  for (const Moment& moment : moments) {
    fails = night_of(*moment.entry) < night ? is_failing(moment) : fails;
  }
  return fails;
}

/// A rise stays open until the series is back at a level that it had before.
News news_of_level(const Series& series, const std::vector<double>& values, double min_share) {
  double best = HUGE_VAL;
  double latest = 0;
  for (const Change& change : series.changes) {
    best = change.is_of_verdict ? best : std::min(best, series.key.sign() * change.before);
    latest = change.is_of_verdict ? latest : series.key.sign() * change.after;
  }
  const std::size_t jump = length_of_jump(values, min_share);
  const bool is_back = values.empty() || values.back() <= best;
  if (jump > 1 || (latest > best + min_share * std::abs(best) && !is_back)) {
    return News::regressed;
  }
  return jump == 1 ? News::jumped : News::none;
}

void find_changes(Series& series, std::int64_t last_night, std::int64_t oldest_missed) {
  static const std::map<std::string, double> min_shares = {{"error", 0.05},  {"time", 0.02},
                                                           {"count", 0.005}, {"loss", 0.001},
                                                           {"cost", 0.005},  {"score", 0.005}};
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
      values.push_back(series.key.sign() * sample.value);
      places.push_back(place);
    }
  }
  const auto least = min_shares.find(series.key.metric);
  if (least != min_shares.end()) {
    for (const ChangePoint& point : change_points(values, least->second)) {
      series.changes.push_back({places[point.place], places[point.place - 1],
                                series.key.sign() * point.before, series.key.sign() * point.after});
    }
    std::ranges::stable_sort(series.changes, {}, &Change::place);
  }
  const std::int64_t own_night = night_of(*moments.back().entry);
  const bool was_failing = fails_before(moments, last_night);
  series.is_current = own_night == last_night;
  if (!series.is_current) {
    series.news =
        own_night >= oldest_missed && series.key.metric != "coverage" ? News::missing : News::none;
  } else if (is_failing(moments.back())) {
    series.news = was_failing ? News::still_failing : News::broke;
  } else {
    const bool is_measured = least != min_shares.end() && series.last().verdict == "pass";
    series.news = is_measured ? news_of_level(series, values, least->second) : News::none;
    series.news = series.news == News::none && was_failing ? News::fixed : series.news;
  }
}

/// A run that is shorter than most of the last five is inconclusive, and its numbers do not count.
void doubt_short_runs(std::vector<Entry>& entries) {
  std::map<Key, std::vector<double>> lengths;
  for (Entry& entry : entries) {
    if (entry.samples.empty() || entry.samples.front().key.metric != "run" ||
        entry.samples.front().value <= 0) {
      continue;
    }
    const Sample run = entry.samples.front();
    std::vector<double>& earlier = lengths[run.key];
    const double usual = runs::median(
        {earlier.end() - std::min<std::ptrdiff_t>(std::ssize(earlier), 5), earlier.end()});
    if (run.value < 0.9 * usual) {
      entry.samples = {
          {run.key, run.value, "inconclusive",
           fmt::format("it stops at step {}, and usually runs to {}", run.value, usual)}};
    }
    earlier.push_back(run.value);
  }
}

/// In place of the shards of each night, a sample for each set of them that is not whole.
void settle_shards(std::vector<Entry>& entries) {
  std::map<std::tuple<std::int64_t, std::string, std::string, double>,
           std::pair<Entry*, std::vector<Sample>>>
      sets;
  for (Entry& entry : entries) {
    std::erase_if(entry.samples, [&](const Sample& sample) {
      if (sample.key.metric == "shard") {
        auto& [last, shards] =
            sets[{night_of(entry), entry.commit, sample.key.kernel, sample.value}];
        last = &entry;
        shards.push_back(sample);
      }
      return sample.key.metric == "shard";
    });
  }
  for (const auto& [key, set] : sets) {
    const std::vector<Sample> shards = merged(set.second);
    if (static_cast<double>(shards.size()) < shards.front().value) {
      set.first->samples.push_back(
          {{.metric = "coverage", .name = shards.front().detail},
           0,
           "inconclusive",
           fmt::format("Shards are missing: of {}, there is only {}.", shards.front().value,
                       join(shards, [](const Sample& each) { return each.key.dtype; }))});
    }
  }
}

}  // namespace

Verdict Series::verdict() const {
  if (news == News::regressed || (is_current && severity_of(last().verdict) > 2)) {
    return Verdict::fail;
  }
  return news < News::fixed ? Verdict::inconclusive : Verdict::pass;
}

Verdict Timeline::verdict() const {
  Coverage coverage;
  for (const Series& each : series) {
    coverage.add(each.verdict());
  }
  return verdict_of(coverage);
}

Timeline timeline_of(std::vector<Entry>& entries) {
  constexpr std::ptrdiff_t nights_missed = 30;  // after which a series counts as retired
  std::ranges::for_each(entries, redact);
  settle_shards(entries);
  std::ranges::stable_sort(entries, {}, &Entry::time);
  doubt_short_runs(entries);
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
                 *std::next(nights.rbegin(), std::min(std::ssize(nights) - 1, nights_missed)));
  }
  return timeline;
}

std::string bisect_command(const Series& series, const Change& change) {
  const Moment& after = series.moments[change.place];
  std::string good = series.moments[change.previous].entry->commit;
  std::string bad = after.entry->commit;
  if (good == bad || series.key.metric == "coverage") {
    return "";
  }
  const std::string& metric = series.key.metric;
  // Of an improvement, the newer end is the good one.
  if (!change.is_of_verdict && series.key.sign() * (change.after - change.before) < 0) {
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
  } else if (metric == "cost" || metric == "score") {
    const std::string& name = series.key.name;
    options =
        fmt::format("--series {} --{}-is-better", shell_quoted(name.substr(name.find(": ") + 2)),
                    metric == "cost" ? "lower" : "higher");
  }
  return fmt::format(
      "ulpgate bisect --good {} --bad {} {}{} --run {}", shell_quoted(good), shell_quoted(bad),
      options, after.entry->build.empty() ? "" : " --build " + shell_quoted(after.entry->build),
      shell_quoted(run.empty() ? "YOUR COMMAND" : run));
}

}  // namespace ulpgate::history

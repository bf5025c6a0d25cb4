#include "harness/history/timeline.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

#include "harness/base/error.h"
#include "harness/base/text.h"
#include "harness/history/changes.h"
#include "harness/runs/statistics.h"

namespace ulpgate::history {
namespace {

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

bool is_main(const std::string& branch) {
  return branch.empty() || branch == "main" || branch == "master";
}

bool depends_on_machine(const std::string& metric) {
  return metric == "time" || metric == "loss" || metric == "cost" || metric == "score";
}

}  // namespace

double Change::size() const {
  return after == before ? 0 : (after - before) / std::abs(before == 0 ? after : before);
}

std::string keep_branch(History& history, std::string branch) {
  std::map<std::string, std::size_t> counts;
  for (const Entry& entry : history.entries) {
    ++counts[is_main(entry.branch) ? "" : entry.branch];
  }
  if (counts.empty()) {
    throw Error("it holds no results yet. Add some with `ulpgate history add`.");
  }
  if (branch.empty() && !counts.contains("")) {
    branch =
        std::ranges::max_element(counts, {}, [](const auto& each) { return each.second; })->first;
  }
  branch = is_main(branch) ? "" : branch;
  if (!counts.contains(branch)) {
    throw Error(fmt::format("it has no results of the branch '{}'. It has those of {}.",
                            branch.empty() ? "main" : branch, join(counts, [](const auto& each) {
                              return each.first.empty() ? "main" : each.first;
                            })));
  }
  const auto is_other = [&](const auto& each) {
    return (is_main(each.branch) ? "" : each.branch) != branch;
  };
  std::erase_if(history.entries, is_other);
  std::erase_if(history.marks, is_other);
  return branch;
}

Timeline timeline_of(History& history, const std::string& branch) {
  Timeline timeline{keep_branch(history, branch)};
  timeline.marks = history.marks;
  std::vector<Entry>& entries = history.entries;
  std::ranges::for_each(entries, redact);
  settle_shards(entries);
  std::ranges::stable_sort(entries, {}, &Entry::time);
  doubt_short_runs(entries);
  std::map<Key, std::vector<Moment>> all;
  for (Entry& entry : entries) {
    if (timeline.nights.empty() || night_of(*timeline.nights.back()) != night_of(entry)) {
      timeline.nights.emplace_back();
    }
    timeline.nights.back() = &entry;
    for (Sample& sample : std::exchange(entry.samples, {})) {
      sample.key.machine = depends_on_machine(sample.key.metric) ? entry.machine : "";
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
  for (auto& [key, moments] : all) {
    timeline.series.push_back({key, std::move(moments)});
  }
  find_changes(timeline);
  return timeline;
}

std::string bisect_command(const Series& series, const Change& change, std::string older,
                           std::string newer) {
  const Moment& after = series.moments[change.place];
  const std::string& metric = series.key.metric;
  if (older == newer || metric == "coverage") {
    return "";
  }
  // Of an improvement, the newer end is the good one.
  if (change.is_of_level() && series.key.sign() * change.size() < 0) {
    std::swap(older, newer);
  }
  std::string run = after.sample.command.empty() ? after.entry->run : after.sample.command;
  std::string options = "--metric " + (metric == "count" ? "time --min-slowdown 0.25%" : metric);
  if (metric == "error" || metric == "golden") {
    options = "--metric exit --skip-exit 2,3";
    run += !change.is_of_level() || run.empty()
               ? ""
               : fmt::format(" --max-budget {:.3g}%", 50 * (change.before + change.after));
  } else if (metric == "test") {
    options = "--metric exit";
  } else if (metric == "run" || !change.is_of_level()) {
    options = "--metric auto";
  } else if (metric == "cost" || metric == "score") {
    const std::string& name = series.key.name;
    options = fmt::format("--series {} --{}-is-better --min-change {:.2g}%",
                          shell_quoted(name.substr(name.find(": ") + 2)),
                          metric == "cost" ? "lower" : "higher",
                          std::min(50 * std::abs(change.size()), 2.0));
  } else if (metric == "time" && std::abs(change.size()) < 0.04) {
    options += " --min-slowdown 1%";
  }
  return fmt::format(
      "ulpgate bisect --good {} --bad {} {}{} --run {}", shell_quoted(older), shell_quoted(newer),
      options, after.entry->build.empty() ? "" : " --build " + shell_quoted(after.entry->build),
      shell_quoted(run.empty() ? "YOUR COMMAND" : run));
}

}  // namespace ulpgate::history

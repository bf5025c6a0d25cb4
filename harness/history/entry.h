// What the history keeps of one file.
#pragma once

#include <compare>
#include <cstdint>
#include <string>
#include <vector>

#include "harness/runs/date.h"
#include "harness/runs/run.h"

namespace ulpgate::history {

/// One series of numbers over the nights.
struct Key {
  // Of a kernel. All are empty for a log.
  std::string kernel{};
  std::string dtype{};
  std::string device{};
  std::string arch{};
  /// error, golden, time, count or loss; cost or score, for any number that should be low or high;
  /// run, whose number is its last step; test and coverage, which has only a verdict; or shard,
  /// whose number is how many there are.
  std::string metric{};
  std::string name{};     ///< of a benchmark, a log or a test
  std::string machine{};  ///< for what depends on it. It is the entry's, and is not stored here.

  /// All of it, as one text.
  [[nodiscard]] std::string text() const;

  /// Times this, a higher value is worse.
  [[nodiscard]] double sign() const { return metric == "score" ? -1 : 1; }
  auto operator<=>(const Key&) const = default;
};

struct Sample {
  Key key;
  double value = 0;  ///< a share of the budget, elements moved, seconds, a count or a loss
  std::string verdict = "pass";  ///< or known, inconclusive or fail
  std::string detail{};          ///< the worst case, in words
  std::string histogram{};       ///< of ULPs: a count for each bin, with commas between
  std::string command{};         ///< that measures it again, as far as the file says
};

/// One for each key: the worst.
std::vector<Sample> merged(std::vector<Sample> samples);
std::vector<std::int64_t> counts_in(const std::string& histogram);
/// From 0 for a pass to 3 for a failure.
int severity_of(const std::string& verdict);

struct Entry {
  std::string file{};
  std::string hash{};  ///< of what was read
  std::string commit{};
  std::string subject{};
  std::int64_t time = 0;  ///< in seconds since 1970
  std::string build{};    ///< the user's own commands, for bisecting
  std::string run{};
  std::vector<Sample> samples{};
  std::string branch{};  ///< empty for the main one
  std::string machine{};
  std::string url{};    ///< of the repository's page, to link its commits
  std::string curve{};  ///< of a log's loss, thinned: a JSON list of [step, loss]
};

/// In days since 1970.
inline std::int64_t night_of(const Entry& entry) {
  return entry.time / runs::seconds_a_day;
}

/// What a person or a bisection has said of one series' part in an alert.
struct Mark {
  std::string kind;  ///< "ack" or "culprit"
  std::string branch{};
  std::string series{};  ///< its key's text
  // In days since 1970: the change began and was raised between these.
  std::int64_t first_night = 0;
  std::int64_t last_night = 0;
  std::string commit{};  ///< the culprit, if one was found
  std::string text{};    ///< the reason, or the culprit's subject, or why none was found
};

struct History {
  std::vector<Entry> entries;  ///< in the order in which they were added
  std::vector<Mark> marks;
};

inline Path whole_path(const Path& file) {
  return std::filesystem::absolute(file).lexically_normal();
}

/// One of ulpgate's JSON reports, or whatever read_run takes, whose series go by `name`.
Entry read_entry(const Path& path, const std::string& name, const runs::ReadOptions& options);
/// Stands for a file that could not be read, as the log of a job that died at its start.
Entry unread_entry(const Path& path, const std::string& name, const std::string& why);

/// Takes tokens and passwords out of its texts.
void redact(Entry& entry);

}  // namespace ulpgate::history

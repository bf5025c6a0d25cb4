// The history as series over the nights, and what changed in them.
#pragma once

#include "harness/history/entry.h"
#include "harness/results/verdict.h"

namespace ulpgate::history {

/// A series' sample of one day and one commit.
struct Moment {
  const Entry* entry = nullptr;
  Sample sample;
};

struct Change {
  std::size_t place = 0;  ///< of the first moment after it
  std::size_t previous = 0;
  double before = 0;
  double after = 0;
  bool is_of_verdict = false;  ///< it went from passing to failing
};

/// How a series stands on the last night, the worst first.
enum class News : std::uint8_t { broke, regressed, missing, jumped, still_failing, fixed, none };

struct Series {
  Key key;
  std::vector<Moment> moments;
  std::vector<Change> changes{};
  News news = News::none;
  bool is_current = true;  ///< it has a sample from the last night

  [[nodiscard]] const Sample& last() const { return moments.back().sample; }
  /// Of the last night.
  [[nodiscard]] Verdict verdict() const;
};

struct Timeline {
  std::vector<Series> series;  ///< in the order of their keys
  std::size_t nights = 0;
  const Entry* latest = nullptr;

  [[nodiscard]] Verdict verdict() const;
};

/// It points into `entries`, whose samples it takes.
Timeline timeline_of(std::vector<Entry>& entries);

/// The `ulpgate bisect` command for a change. Empty if both its sides are of one commit.
std::string bisect_command(const Series& series, const Change& change);

}  // namespace ulpgate::history

// The history as series over the nights, and what changed in them.
#pragma once

#include "harness/history/change_points.h"
#include "harness/history/entry.h"
#include "harness/results/verdict.h"

namespace ulpgate::history {

/// A series' sample of one day and one commit.
struct Moment {
  const Entry* entry = nullptr;
  Sample sample;
};

/// Its places are among the series' moments. One that is missing has the place of the last.
struct Change : ChangePoint {
  enum class Kind : std::uint8_t { level, outlier, failure, undecided, missing };
  Kind kind = Kind::level;
  std::size_t last_good = 0;           ///< the last moment that is surely before it
  std::optional<std::size_t> fixed{};  ///< the moment from which the series is back

  std::optional<double> recovered{};  ///< the level to which it has come part of the way back

  [[nodiscard]] bool is_of_level() const { return kind <= Kind::outlier; }
  /// As a share of the level before it.
  [[nodiscard]] double size() const;
  /// The same, of what is left of it.
  [[nodiscard]] double standing_size() const {
    return recovered ? size() * (*recovered - before) / (after - before) : size();
  }
};

struct Series {
  Key key;
  std::vector<Moment> moments;
  std::vector<Change> changes{};
  bool is_current = true;  ///< it has a sample from the last night

  [[nodiscard]] const Sample& last() const { return moments.back().sample; }
};

struct Timeline {
  std::string branch{};
  std::vector<Series> series{};        ///< in the order of their keys
  std::vector<const Entry*> nights{};  ///< the last entry of each

  std::vector<Mark> marks{};
};

/// Drops the entries and marks of the other branches, and returns its name, which is empty for the
/// main one.
std::string keep_branch(History& history, std::string branch);

/// Of one branch: by default the main one. It points into `history`, whose samples it takes, and
/// whose other branches it drops. Throws an Error if that branch has no entries.
Timeline timeline_of(History& history, const std::string& branch = "");

/// The `ulpgate bisect` command for a change between two commits. Empty if they are one.
std::string bisect_command(const Series& series, const Change& change, std::string older,
                           std::string newer);

}  // namespace ulpgate::history

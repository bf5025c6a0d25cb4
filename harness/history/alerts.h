// Changes that share a cause, as one thing to act on.
#pragma once

#include "harness/history/timeline.h"

namespace ulpgate::history {

/// From the most harmful.
enum class AlertKind : std::uint8_t { failure, step, drift, undecided, missing };
enum class AlertState : std::uint8_t { open, accepted, fixed, passed };

struct Alert {
  struct Member {
    const Series* series;
    const Change* change;
  };

  std::string id{};
  AlertKind kind = AlertKind::step;
  AlertState state = AlertState::open;
  std::vector<Member> members{};  ///< the most harmful first
  /// Between these two lies its cause. There is no good one if it never passed.
  const Entry* good = nullptr;
  const Entry* bad = nullptr;
  const Entry* first = nullptr;  ///< the likeliest first night
  const Mark* acceptance = nullptr;
  const Mark* culprit = nullptr;
  bool good_end_fails = false;  ///< in another test of the same command

  /// Whether it is known to be a regression.
  [[nodiscard]] bool is_regression() const { return kind <= AlertKind::drift; }
  /// One night alone has shown it, so it may yet be an outlier.
  [[nodiscard]] bool is_new() const;
  /// Empty if no command is known that would find its commit.
  [[nodiscard]] std::string bisect_command() const;
  /// What to store, so that later nights find the alert by its members.
  [[nodiscard]] std::vector<Mark> marks(Mark mark) const;
  /// An alert that two have grown into has the id of each.
  [[nodiscard]] bool answers_to(const std::string& name) const;
};

/// The open ones first, by harm, and then the others, the latest first. They point into the
/// timeline.
std::vector<Alert> alerts_of(const Timeline& timeline);

/// Fails while a regression is open, and is inconclusive while any other alert is.
Verdict verdict_of(const std::vector<Alert>& alerts);

}  // namespace ulpgate::history

// The parts of the nightly page, as HTML.
#pragma once

#include "harness/report/dashboard/dashboard.h"

namespace ulpgate::dashboard {

/// Where each series stands, and on which of the page's nights each entry lies.
class Index {
 public:
  Index(const history::Timeline& shown, const Alerts& alerts);

  [[nodiscard]] std::size_t night_of(const history::Entry& entry) const;
  [[nodiscard]] std::size_t place_of(const history::Series& series) const {
    return static_cast<std::size_t>(&series - timeline.series.data());
  }
  /// "pass", "known", "accepted", "fail", "regressed", "undecided" or "missing".
  [[nodiscard]] const std::string& standing_of(const history::Series& series) const {
    return standings_[place_of(series)];
  }
  /// That of its first open alert, from 0. After all of those, if it has none.
  [[nodiscard]] std::size_t rank_of(const history::Series& series) const {
    return ranks_[place_of(series)];
  }

  const history::Timeline& timeline;

 private:
  std::vector<std::string> standings_;
  std::vector<std::size_t> ranks_;
};

/// A link, if the entry knows its repository's page.
std::string commit_link(const history::Entry& entry, const std::string& commit);

std::string alerts_section(const Index& index, const Alerts& alerts, const Path& database);
/// What the script draws from.
std::string data_script(const Index& index, const Alerts& alerts);

}  // namespace ulpgate::dashboard

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <set>
#include <utility>

#include "harness/base/strings.h"
#include "harness/report/dashboard/parts.h"
#include "harness/report/dashboard/wording.h"
#include "harness/runs/date.h"
#include "harness/runs/statistics.h"

namespace ulpgate::dashboard {
namespace {

using history::Alert;
using history::Series;
using Json = nlohmann::json;

/// Whole numbers of this take the fewest characters that still show a change worth an alert.
double unit_of(const Series& series) {
  std::vector<double> sizes;
  for (const history::Moment& moment : series.moments) {
    if (std::isnormal(moment.sample.value)) {
      sizes.push_back(std::abs(moment.sample.value));
    }
  }
  const int digits = series.key.metric == "error" || series.key.metric == "time" ? 4 : 5;
  return sizes.empty() ? 1 : std::pow(10, std::floor(std::log10(runs::median(sizes))) + 1 - digits);
}

std::string detail_of(const history::Sample& sample) {
  constexpr std::array bins = {"0", "1", "2", "3-4", "5-16", "17-256", "more"};
  const std::vector<std::int64_t> counts = history::counts_in(sample.histogram);
  std::string text = fmt::format("{:.200}", sample.detail);
  for (std::size_t bin = 0; bin < std::min(counts.size(), bins.size()); ++bin) {
    text += bin == 0 ? ". Elements by ULP" : "";
    text += counts[bin] == 0 ? "" : fmt::format(" · {}: {}", bins.at(bin), counts[bin]);
  }
  return text;
}

Json json_of(const Series& series, const Index& index) {
  const history::Key& key = series.key;
  const bool has_values = key.metric != "run" && key.metric != "test" && key.metric != "coverage";
  const std::size_t first = index.night_of(*series.moments.front().entry);
  const double unit = unit_of(series);
  std::map<std::size_t, std::int64_t> units;
  Json verdicts = Json::object();
  for (const auto& [entry, sample] : series.moments) {
    const std::size_t night = index.night_of(*entry);
    if (has_values && std::abs(sample.value / unit) < 1e15) {
      units[night - first] = std::llround(sample.value / unit);
    }
    if (history::severity_of(sample.verdict) > 1) {
      verdicts[std::to_string(night)] = sample.verdict;
    }
  }
  // As differences, which take half the room.
  Json values = Json::array();
  for (std::int64_t last = 0; const auto& [place, own] : units) {
    values[place] = own - std::exchange(last, own);
  }
  Json changes = Json::array();
  for (const history::Change& change : series.changes) {
    if (change.kind == history::Change::Kind::level) {
      changes.push_back(index.night_of(*series.moments[change.place].entry));
    }
  }
  return {{"title", title_of(key)},
          {"measure", measure_of(key)},
          {"kernel", key.kernel},
          {"dtype", key.dtype},
          {"arch", place_of(key)},
          {"job", job_of(key)},
          {"metric", key.metric},
          {"standing", index.standing_of(series)},
          {"rank", index.rank_of(series)},
          {"detail", detail_of(series.last())},
          {"first", first},
          {"unit", unit},
          {"values", values},
          {"verdicts", verdicts},
          {"changes", changes}};
}

/// By job and night. Those at the ends of open alerts come first, and then the latest, while there
/// is room.
Json curves_of(const Index& index, const Alerts& alerts) {
  constexpr std::size_t max_bytes = 300000;
  std::set<std::size_t> wanted;
  for (const Alert& alert : alerts) {
    if (alert.state == history::AlertState::open && alert.good != nullptr &&
        alert.members.front().series->key.metric == "loss") {
      wanted.insert({index.night_of(*alert.good), index.night_of(*alert.bad)});
    }
  }
  std::multimap<std::pair<bool, std::size_t>, std::pair<const Series*, const history::Entry*>,
                std::greater<>>
      all;
  for (const Series& series : index.timeline.series) {
    for (const history::Moment& moment :
         std::span(series.moments).first(series.key.metric == "run" ? series.moments.size() : 0)) {
      const std::size_t night = index.night_of(*moment.entry);
      all.insert({{wanted.contains(night), night}, {&series, moment.entry}});
    }
  }
  Json curves = Json::object();
  std::size_t bytes = 0;
  for (const auto& [priority, found] : all) {
    const auto& [series, entry] = found;
    bytes += entry->curve.size();
    if (!entry->curve.empty() && bytes < max_bytes) {
      curves[series->key.name][std::to_string(priority.second)] = Json::parse(entry->curve);
    }
  }
  return curves;
}

}  // namespace

Index::Index(const history::Timeline& shown, const Alerts& alerts)
    : timeline(shown), ranks_(shown.series.size(), alerts.size()) {
  std::ranges::transform(shown.series, std::back_inserter(standings_), [](const Series& each) {
    if (!each.is_current) {
      return std::string("ended");
    }
    return each.last().verdict == "pass" || each.last().verdict == "known" ? each.last().verdict
                                                                           : "accepted";
  });
  constexpr std::array by_kind = {"fail", "regressed", "regressed", "undecided", "missing"};
  for (std::size_t rank = alerts.size(); rank-- > 0;) {
    for (const Alert::Member& member : alerts[rank].members) {
      if (alerts[rank].state == history::AlertState::open && !member.change->fixed) {
        standings_[place_of(*member.series)] =
            member.change->is_of_level() ? "regressed"
                                         : by_kind.at(static_cast<std::size_t>(alerts[rank].kind));
        ranks_[place_of(*member.series)] = rank;
      }
    }
  }
}

std::size_t Index::night_of(const history::Entry& entry) const {
  return static_cast<std::size_t>(
      std::ranges::lower_bound(timeline.nights, entry.time, {}, &history::Entry::time) -
      timeline.nights.begin());
}

std::string data_script(const Index& index, const Alerts& alerts) {
  Json data = {
      {"nights", Json::array()}, {"series", Json::array()}, {"curves", curves_of(index, alerts)}};
  for (const history::Entry* entry : index.timeline.nights) {
    data["nights"].push_back({{"day", runs::day_of(entry->time)},
                              {"commit", fmt::format("{:.10}", entry->commit)},
                              {"subject", fmt::format("{:.80}", entry->subject)}});
  }
  for (const Series& series : index.timeline.series) {
    data["series"].push_back(json_of(series, index));
  }
  // No name can then end the script.
  return R"(<script type="application/json" id="data">)" +
         replaced(data.dump(-1, ' ', false, Json::error_handler_t::replace), "<", "\\u003c") +
         "</script>\n";
}

}  // namespace ulpgate::dashboard

// A history's alerts as text, JSON and Markdown.
#include <fmt/format.h>

#include <algorithm>

#include "harness/base/strings.h"
#include "harness/base/text.h"
#include "harness/report/dashboard/dashboard.h"
#include "harness/report/dashboard/wording.h"
#include "harness/report/markup.h"
#include "harness/results/json_values.h"
#include "harness/runs/date.h"

namespace ulpgate {
namespace {

using history::Alert;
using history::AlertState;
using history::Change;
using json::Json;

Json with_key(const history::Key& key, const Json& facts) {
  Json object = {{"kernel", json::text_or_null(key.kernel)},
                 {"dtype", json::text_or_null(key.dtype)},
                 {"device", json::text_or_null(key.device)},
                 {"arch", json::text_or_null(key.arch)},
                 {"metric", key.metric},
                 {"name", json::text_or_null(key.name)},
                 {"machine", json::text_or_null(key.machine)}};
  object.update(facts);
  return object;
}

/// Empty if it is no news.
std::string news_of(const Alert& alert, const Alert::Member& member) {
  const Change& change = *member.change;
  const std::size_t last = member.series->moments.size() - 1;
  if (change.fixed) {
    return change.fixed == last && member.series->is_current && !change.is_of_level() &&
                   history::severity_of(member.series->last().verdict) < 2
               ? "fixed"
               : "";
  }
  if (alert.state != AlertState::open) {
    return "";
  }
  if (change.is_of_level()) {
    return change.place == last ? "jumped" : "regressed";
  }
  if (change.kind == Change::Kind::missing) {
    return "missing";
  }
  return change.place == last ? "broke" : "still_failing";
}

Json json_of(const Alert& alert) {
  const auto [size, what] = dashboard::headline_of(alert);
  const Change& lead = *alert.members.front().change;
  Json members = Json::array();
  for (const Alert::Member& member : alert.members) {
    members.push_back(
        with_key(member.series->key, {{"before", json::number(member.change->before)},
                                      {"after", json::number(member.change->after)}}));
  }
  return {{"id", alert.id},
          {"kind", dashboard::name_of(alert.kind)},
          {"state", dashboard::name_of(alert.state)},
          {"title", size + " " + what},
          {"change", lead.is_of_level() ? json::number(lead.standing_size()) : Json()},
          {"date", runs::day_of(alert.first->time)},
          {"from", alert.good == nullptr ? Json() : Json(alert.good->commit)},
          {"to", alert.bad->commit},
          {"bisect", json::text_or_null(alert.bisect_command())},
          {"culprit", json::text_or_null(alert.culprit == nullptr ? "" : alert.culprit->commit)},
          {"reason", json::text_or_null(alert.acceptance == nullptr ? "" : alert.acceptance->text)},
          {"series", members}};
}

Json changes_of(const history::Timeline& timeline) {
  Json changes = Json::array();
  for (const history::Series& series : timeline.series) {
    for (const Change& change : series.changes) {
      if (change.is_of_level() ? !change.is_lasting(series.moments.size())
                               : change.place == 0 || change.kind == Change::Kind::missing) {
        continue;
      }
      const std::string& from = series.moments[change.last_good].entry->commit;
      const std::string& to =
          series.moments[change.is_drift() ? change.drift_last : change.latest].entry->commit;
      changes.push_back(with_key(
          series.key,
          {{"date", runs::day_of(series.moments[change.place].entry->time)},
           {"from", from},
           {"to", to},
           {"before", json::number(change.before)},
           {"after", json::number(change.after)},
           {"stopped_passing", !change.is_of_level()},
           {"bisect", json::text_or_null(history::bisect_command(series, change, from, to))}}));
    }
  }
  return changes;
}

}  // namespace

std::string summary_of(const history::Timeline& timeline, const Alerts& alerts) {
  return fmt::format(
      "{} series over {} up to {}, with {}", timeline.series.size(),
      counted(std::ssize(timeline.nights), "night"), runs::day_of(timeline.nights.back()->time),
      counted(std::ranges::count(alerts, AlertState::open, &Alert::state), "open alert"));
}

std::string text_report(const Alerts& alerts, const std::string& title) {
  constexpr std::size_t max_members = 4;
  std::string text = printable(title) + "\n";
  for (const Alert& alert : alerts) {
    if (alert.state != AlertState::open) {
      break;
    }
    const auto [size, what] = dashboard::headline_of(alert);
    text += fmt::format("\n{}  {} {}\n", alert.id, size, printable(what));
    std::vector<TableRow> facts = {
        {"since", runs::day_of(alert.first->time) +
                      (alert.kind == history::AlertKind::drift ? ", as a slow drift" : "")},
        {"commits", dashboard::range_of(alert)},
        {"culprit", dashboard::culprit_text(alert)}};
    for (const Alert::Member& member :
         std::span(alert.members).first(std::min(alert.members.size(), max_members))) {
      facts.push_back({"series", dashboard::title_of(member.series->key) + ": " +
                                     dashboard::change_text(member)});
    }
    facts.push_back({"", alert.members.size() > max_members
                             ? fmt::format("and {} more", alert.members.size() - max_members)
                             : ""});
    for (const TableRow& fact : facts) {
      text += fact[1].empty() ? "" : fmt::format("  {:<8} {}\n", fact[0], printable(fact[1]));
    }
  }
  return printable_lines(text);
}

std::string json_report(const history::Timeline& timeline, const Alerts& alerts, Verdict verdict,
                        const Path& page) {
  Json body = {{"page", json::text_or_null(page.string())},
               {"nights", timeline.nights.size()},
               {"series", timeline.series.size()},
               {"alerts", Json::array()},
               {"news", Json::array()},
               {"changes", changes_of(timeline)}};
  for (const Alert& alert : alerts) {
    body["alerts"].push_back(json_of(alert));
    for (const Alert::Member& member : alert.members) {
      if (const std::string news = news_of(alert, member); !news.empty()) {
        body["news"].push_back(with_key(member.series->key, {{"news", news}, {"id", alert.id}}));
      }
    }
  }
  return json::finish(name_of(verdict), body);
}

std::string markdown_report(const Alerts& alerts, Verdict verdict, const std::string& summary) {
  constexpr std::size_t max_rows = 50;
  std::vector<TableRow> rows = {{"series", "against the base branch"}};
  std::size_t count = 0;
  for (const Alert& alert : alerts) {
    for (const Alert::Member& member : alert.members) {
      if (++count <= max_rows) {
        rows.push_back({dashboard::title_of(member.series->key), dashboard::change_text(member)});
      }
    }
  }
  return fmt::format("<!-- ulpgate history compare -->\n## ulpgate: {}\n\n{}\n\n{}{}",
                     upper_case(name_of(verdict)), markdown_text(summary),
                     count == 0 ? "" : markdown_table(rows),
                     count > max_rows ? fmt::format("\nAnd {} more.\n", count - max_rows) : "");
}

std::string json_of_additions(std::size_t added, std::size_t known,
                              const std::vector<std::string>& unread) {
  return json::finish("pass", {{"added", added}, {"known", known}, {"unread", unread}});
}

}  // namespace ulpgate

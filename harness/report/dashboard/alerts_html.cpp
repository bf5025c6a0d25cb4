#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "harness/base/text.h"
#include "harness/report/dashboard/parts.h"
#include "harness/report/dashboard/wording.h"
#include "harness/report/markup.h"
#include "harness/runs/date.h"

namespace ulpgate::dashboard {
namespace {

using history::Alert;
using history::AlertKind;
using history::AlertState;

constexpr std::size_t max_members = 30;

std::string link(const history::Entry& entry, const std::string& path, const std::string& text) {
  const std::string code = "<code>" + escaped(text) + "</code>";
  const bool is_web = entry.url.starts_with("https://") || entry.url.starts_with("http://");
  return is_web ? fmt::format(R"(<a href="{}">{}</a>)", escaped(entry.url + path), code) : code;
}

/// The nights around its first, which a dashed line marks.
std::string trend_of(const Alert::Member& member) {
  const std::vector<history::Moment>& moments = member.series->moments;
  const std::size_t place = member.change->place;
  const std::size_t first = place - std::min<std::size_t>(place, 20);
  const std::span shown =
      std::span(moments).subspan(first, std::min<std::size_t>(moments.size() - first, 60));
  std::vector<std::pair<std::size_t, double>> points;
  for (std::size_t at = 0; at < shown.size(); ++at) {
    if (std::isfinite(shown[at].sample.value) && shown[at].sample.verdict == "pass") {
      points.emplace_back(at, shown[at].sample.value);
    }
  }
  if (!member.change->is_of_level() || points.size() < 2) {
    return "";
  }
  const auto [low, high] = std::ranges::minmax(points, {}, &std::pair<std::size_t, double>::second);
  const auto coordinates = [&, low = low.second, high = high.second](const auto& point) {
    return fmt::format("{},{:.0f}", point.first,
                       97 - 94 * (point.second - low) / std::max(high - low, 1e-300));
  };
  return fmt::format(
      R"(<svg class="trend" viewBox="0 0 {0} 100" preserveAspectRatio="none" aria-hidden="true"><line x1="{1}" x2="{1}" y2="100"/><polyline points="{2}"/></svg>)",
      shown.size() - 1, static_cast<double>(place - first) - 0.5, join(points, coordinates, " "));
}

std::string when_of(const Alert& alert) {
  const std::string day = runs::day_of(alert.first->time);
  if (alert.kind == AlertKind::missing) {
    return "Last ran on " + day;
  }
  if (const std::string range = range_of(alert); !range.empty()) {
    return fmt::format(
        "Since {}, in {}", day,
        link(*alert.bad, fmt::format("/compare/{}...{}", alert.good->commit, alert.bad->commit),
             range));
  }
  return fmt::format("Since {}, at {}{}", day, commit_link(*alert.bad, alert.bad->commit),
                     alert.good == nullptr
                         ? ""
                         : ". The commit is the same, so look at the machine or its software");
}

std::string tags_of(const Alert& alert) {
  std::vector<std::string> tags = {
      alert.kind == AlertKind::drift ? "slow drift" : "", alert.is_new() ? "first night" : "",
      alert.state == AlertState::open ? "" : std::string(name_of(alert.state))};
  std::erase(tags, "");
  return join(
      tags, [](const std::string& tag) { return R"( <span class="tag">)" + tag + "</span>"; }, "");
}

std::string commands_of(const Alert& alert, const history::Timeline& timeline,
                        const Path& database) {
  const auto block = [](const char* purpose, const std::string& command) {
    return command.empty() ? ""
                           : fmt::format(R"({}<div class="command"><pre>{}</pre></div>)", purpose,
                                         escaped(command));
  };
  const bool is_found = alert.culprit != nullptr && !alert.culprit->commit.empty();
  return block("Find its commit:", is_found ? "" : alert.bisect_command()) +
         block("Accept it:",
               fmt::format(
                   "ulpgate history ack {} --db {}{} --reason 'WHY'", alert.id,
                   shell_quoted(database.string()),
                   timeline.branch.empty() ? "" : " --branch " + shell_quoted(timeline.branch)));
}

std::string remarks_of(const Alert& alert) {
  std::string html;
  if (alert.culprit != nullptr) {
    html +=
        "<p><b>Culprit:</b> " +
        (alert.culprit->commit.empty() ? escaped(culprit_text(alert))
                                       : commit_link(*alert.bad, alert.culprit->commit) + " " +
                                             escaped(fmt::format("{:.200}", alert.culprit->text))) +
        "</p>";
  }
  return html + (alert.acceptance == nullptr
                     ? ""
                     : "<p><b>Accepted:</b> " + escaped(alert.acceptance->text) + "</p>");
}

std::string card_of(const Index& index, const Alert& alert, const Path& database) {
  const auto [size, what] = headline_of(alert);
  const auto item = [](const Alert::Member& member) {
    return fmt::format(R"(<li>{}: <span class="dim">{}{}</span></li>)",
                       escaped(title_of(member.series->key)), escaped(change_text(member)),
                       member.change->fixed ? ", and is back" : "");
  };
  const std::span shown =
      std::span(alert.members).first(std::min(alert.members.size(), max_members));
  const std::string more =
      shown.size() < alert.members.size()
          ? fmt::format("<li>and {} more</li>", alert.members.size() - shown.size())
          : "";
  const std::string members =
      alert.members.size() == 1 ? "" : "<ul>" + join(shown, item, "") + more + "</ul>";
  const std::string commands =
      alert.state == AlertState::open ? commands_of(alert, index.timeline, database) : "";
  std::string summary =
      members.empty() ? "Commands" : fmt::format("{} series", alert.members.size());
  summary += members.empty() || commands.empty() ? "" : ", and commands";
  const std::string fold =
      members.empty() && commands.empty()
          ? ""
          : fmt::format("<details><summary>{}</summary>{}{}</details>", summary, members, commands);
  return fmt::format(
      R"(<article class="card alert {}{}" id="alert-{}"><h3><b>{}</b> {}{}</h3><p>{}</p><p class="dim">{} <span class="scripted" hidden>· <a href="#explore" data-series="{}" data-from="{}" data-to="{}">chart</a></span></p>{}{}{}</article>)"
      "\n",
      name_of(alert.state), alert.is_regression() ? " regression" : "", alert.id, size,
      escaped(what), tags_of(alert), escaped(change_text(alert.members.front())), when_of(alert),
      join(
          alert.members,
          [&](const Alert::Member& each) { return std::to_string(index.place_of(*each.series)); },
          ","),
      index.night_of(alert.good == nullptr ? *alert.bad : *alert.good), index.night_of(*alert.bad),
      remarks_of(alert), trend_of(alert.members.front()), fold);
}

}  // namespace

std::string commit_link(const history::Entry& entry, const std::string& commit) {
  return link(entry, "/commit/" + commit, fmt::format("{:.10}", commit));
}

std::string alerts_section(const Index& index, const Alerts& alerts, const Path& database) {
  constexpr std::size_t max_unfolded = 10;
  constexpr std::size_t max_bytes = 300000;
  std::array<std::string, 3> parts;  // the most harmful, the other open ones, and the closed ones
  std::array<std::size_t, 3> counts{};
  std::size_t left_out = 0;
  for (const Alert& alert : alerts) {
    const std::size_t open_part = counts[0] < max_unfolded ? 0 : 1;
    const std::size_t part = alert.state == AlertState::open ? open_part : 2;
    ++counts.at(part);
    const bool fits = parts[1].size() + parts[2].size() < max_bytes;
    parts.at(part) += fits ? card_of(index, alert, database) : "";
    left_out += fits ? 0 : 1;
  }
  const auto folded = [&](std::size_t part, const char* words) {
    return counts.at(part) == 0 ? ""
                                : fmt::format("<details><summary>{} {}</summary>{}</details>",
                                              counts.at(part), words, parts.at(part));
  };
  return fmt::format(
      R"(<section id="news"><h2>Alerts</h2>{}{}{}{}</section>)",
      counts[0] == 0 ? R"(<p class="card">Nothing needs attention.</p>)" : parts[0],
      folded(1, "more that are open"), folded(2, "fixed, accepted or passed"),
      left_out == 0
          ? ""
          : fmt::format(
                R"(<p class="dim">The last {} are listed only by <code>ulpgate history gate --json</code>.</p>)",
                left_out));
}

}  // namespace ulpgate::dashboard

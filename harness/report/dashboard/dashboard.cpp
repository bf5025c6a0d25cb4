#include "harness/report/dashboard/dashboard.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "harness/base/text.h"
#include "harness/report/assets.h"
#include "harness/report/dashboard/parts.h"
#include "harness/report/dashboard/wording.h"
#include "harness/report/markup.h"
#include "harness/report/page.h"
#include "harness/runs/date.h"

namespace ulpgate {
namespace {

using history::Series;

constexpr std::string_view explorer =
    R"(<section id="explore" class="scripted" hidden><h2>Explore</h2>
<form id="filters" class="controls" onsubmit="return false">
<label>kernel<select id="kernel"><option value="">all</option></select></label>
<label>dtype<select id="dtype"><option value="">all</option></select></label>
<label>arch<select id="arch"><option value="">all</option></select></label>
<label>job<select id="job"><option value="">all</option></select></label>
<label>metric<select id="metric"><option value="">all</option></select></label>
<label>name<input id="search" type="search"></label><button id="show-all" type="reset">All series</button></form>
<div class="card"><div class="controls"><button id="zoom-in">Zoom in</button><button id="zoom-out">Zoom out</button>
<button id="zoom-all">All nights</button><span id="range" class="dim"></span></div>
<div class="plot"><canvas id="trend" tabindex="0" role="img" aria-label="The chosen series by night"></canvas><div id="selection" class="selection" hidden></div></div>
<p id="readout" class="readout dim" aria-live="polite">Point at a night for its value and commit, and drag to zoom. The arrow keys, + and − do the same.</p></div>
<div class="table list" tabindex="0"><table id="listed"></table></div></section>
<section id="compare" class="scripted" hidden><h2>Compare two nights</h2>
<div class="controls"><label>from<select id="from"></select></label><label>to<select id="to"></select></label></div>
<div class="table list" tabindex="0"><table id="differences"></table></div>
<div id="curves"><h2>Loss curves</h2><div class="card"><div class="controls"><label>job<select id="curve-job"></select></label>
<span><input id="curve-gap" type="checkbox" aria-labelledby="gap-words"> <span id="gap-words">as the gap from the first night</span></span></div>
<div class="plot"><canvas id="losses" role="img" aria-label="The loss of those nights, and of others in grey"></canvas></div><p id="curve-note" class="dim"></p></div></div></section>
)";

/// The share of the budget, under the worst that any series of that kernel, dtype and arch shows.
std::string map_cell(const std::vector<const Series*>& cell, const dashboard::Index& index) {
  const auto error =
      std::ranges::find(cell, "error", [](const Series* each) { return each->key.metric; });
  const Series& worst = *std::ranges::min(cell, {}, [&](const Series* each) {
    return std::pair(index.rank_of(*each), !each->is_current);
  });
  const std::string& standing = index.standing_of(worst);
  const double used = error == cell.end() ? NAN : (*error)->last().value;
  const std::string share = used <= 1 ? fmt::format("{:.0f}%", 100 * used) : "";
  const std::string words = standing == "pass" && !share.empty() ? "" : standing;
  return fmt::format(
      R"(<td{}><a href="#explore" data-series="{}" style="--used:{:.2f}">{}</a></td>)",
      standing == "fail" ? R"( class="fail")" : "",
      join(
          cell, [&](const Series* each) { return std::to_string(index.place_of(*each)); }, ","),
      used <= 1 ? used : 0, stripped(share + " " + words));
}

std::string budget_map(const dashboard::Index& index) {
  std::set<std::string> places;
  std::map<std::pair<std::string, std::string>, std::map<std::string, std::vector<const Series*>>>
      rows;
  for (const Series& series : index.timeline.series) {
    if (const history::Key& key = series.key; !key.kernel.empty()) {
      rows[{key.kernel, key.dtype}][*places.insert(dashboard::place_of(key)).first].push_back(
          &series);
    }
  }
  std::string body;
  for (const auto& [name, cells] : rows) {
    const auto cell = [&, &cells = cells](const std::string& place) {
      return cells.contains(place) ? map_cell(cells.at(place), index) : "<td></td>";
    };
    body += fmt::format("<tr><th>{}</th><th>{}</th>{}</tr>\n", escaped(name.first),
                        escaped(name.second), join(places, cell, ""));
  }
  const auto head = [](const std::string& place) { return "<th>" + escaped(place) + "</th>"; };
  return rows.empty()
             ? ""
             : fmt::format(
                   R"(<section id="budget"><h2>Error budget used</h2><div class="table" tabindex="0"><table class="map"><thead><tr><th>kernel</th><th>dtype</th>{}</tr></thead>{}</table></div></section>)",
                   join(places, head, ""), body);
}

}  // namespace

std::string dashboard_page(const history::Timeline& timeline, const Alerts& alerts,
                           const Path& database) {
  const dashboard::Index index(timeline, alerts);
  const history::Entry& latest = *timeline.nights.back();
  const auto open = std::ranges::count(alerts, history::AlertState::open, &history::Alert::state);
  const std::string title = open == 0 ? "all clear" : counted(open, "open alert");
  const std::string map = budget_map(index);
  const std::string header = fmt::format(
      R"(<header><h1 class="{}">{}</h1><p class="dim">{}{} at {} {} · {} series over {}</p><nav><a href="#news">Alerts</a><a href="#explore" class="scripted" hidden>Explore</a><a href="#compare" class="scripted" hidden>Compare</a>{}</nav></header>)",
      name_of(verdict_of(alerts)), title,
      timeline.branch.empty() ? "" : escaped(timeline.branch) + ", ", runs::day_of(latest.time),
      dashboard::commit_link(latest, latest.commit),
      escaped(fmt::format("{:.100}", latest.subject)), timeline.series.size(),
      counted(std::ssize(timeline.nights), "night"),
      map.empty() ? "" : R"(<a href="#budget">Budget</a>)");
  const std::string_view library = assets::chart_library;
  return document(
      title,
      fmt::format(
          "{}\n{}\n{}{}{}\n{}<script>{}</script>\n<script>{}</script>\n", header,
          dashboard::alerts_section(index, alerts, database), explorer, map,
          library.empty()
              ? R"(<p class="dim">This ulpgate was built without Chart.js, so the page has no charts.</p>)"
              : "",
          dashboard::data_script(index, alerts), library, assets::dashboard_script),
      assets::dashboard_style);
}

}  // namespace ulpgate

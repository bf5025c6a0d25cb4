#include "harness/report/dashboard/parts.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "harness/base/text.h"
#include "harness/report/check/wording.h"
#include "harness/report/markup.h"
#include "harness/runs/date.h"

namespace ulpgate::dashboard {
namespace {

using history::Key;
using history::Series;

constexpr const char* style = R"(
:root{color-scheme:light dark;--ink:#1b1f24;--dim:#57606a;--paper:#fff;--card:#f4f6f8;--rule:#d0d7de;--good:#116329;--bad:#b3121f;--warn:#7a4d00;--line:#0b5cad}
@media(prefers-color-scheme:dark){:root{--ink:#e6edf3;--dim:#a5afba;--paper:#0d1117;--card:#171d25;--rule:#39414b;--good:#6fdd8b;--bad:#ff9a92;--warn:#f0c25a;--line:#79c0ff}}
body{font:15px/1.45 system-ui,sans-serif;color:var(--ink);background:var(--paper);max-width:68rem;margin:auto;padding:1rem;overflow-wrap:anywhere}
h1{font-size:1.5rem;margin:.2rem 0}h2{font-size:1.15rem;margin:1.6rem 0 .5rem}h3{font-size:1rem;margin:.8rem 0 .2rem}
a{color:var(--line)}small,.dim{color:var(--dim)}ul{list-style:none;padding:0;margin:0}
li,details{background:var(--card);border-radius:6px;padding:.5rem .7rem;margin:.4rem 0}
pre{white-space:pre-wrap;margin:.3rem 0 0;font-size:.82rem;user-select:all}
.scroll{overflow-x:auto}table{border-collapse:collapse;overflow-wrap:normal}
th,td{text-align:left;padding:.3rem .6rem;border-bottom:1px solid var(--rule);white-space:nowrap}
td a{color:inherit;text-decoration:none}td.fail{outline:2px solid var(--bad);outline-offset:-2px}
b.pass{color:var(--good)}b.fail{color:var(--bad)}b.inconclusive,b.known,b.absent{color:var(--warn)}
svg{display:block;width:100%;max-width:30rem}svg.small{display:inline-block;width:4.5rem;height:1.1rem;vertical-align:middle}
polyline{fill:none;stroke:var(--line);stroke-width:1.5;vector-effect:non-scaling-stroke}
svg line{stroke:var(--dim);stroke-dasharray:3 3}svg text{fill:var(--dim);font-size:11px}svg .x{fill:var(--bad)}
@media(max-width:36rem){td svg.small,td small{display:none}th,td{padding:.3rem;white-space:normal;font-size:.85rem}td b{white-space:nowrap}}
circle,rect{fill:var(--line)}.charts{display:grid;grid-template-columns:repeat(auto-fill,minmax(min(19rem,100%),1fr));gap:0 1rem}
)";

std::string value_text(const Key& key, double value) {
  if (!std::isfinite(value)) {
    return "not finite";
  }
  if (key.metric == "error") {
    return figure(100 * value) + "%";
  }
  if (key.metric == "time") {
    return duration(value);
  }
  return key.metric == "count" || key.metric == "golden" || key.metric == "run"
             ? figure(value)
             : fmt::format("{:.5g}", value);
}

std::string commit_text(const history::Entry& entry) {
  return fmt::format("<code>{}</code>", escaped(entry.commit.substr(0, 12)));
}

std::string label(double x, double y, const std::string& text, const char* anchor) {
  return fmt::format(R"(<text x="{:.0f}" y="{:.0f}" text-anchor="{}">{}</text>)", x, y, anchor,
                     text);
}

}  // namespace

std::string place_of(const Key& key) {
  return key.device == "sim" ? key.arch + " (simulated)" : key.arch;
}

std::string title_of(const Key& key) {
  static const std::map<std::string, std::string> metrics = {
      {"error", "share of the budget"}, {"golden", "elements that differ from the golden"},
      {"count", "count, not time"},     {"loss", "final loss"},
      {"cost", "lower is better"},      {"score", "higher is better"}};
  const std::string metric = metrics.contains(key.metric) ? metrics.at(key.metric) : key.metric;
  return key.name.empty() ? metric : key.name + " (" + metric + ")";
}

std::string_view name_of(history::News news) {
  constexpr std::array names = {"broke",         "regressed", "missing", "jumped",
                                "still_failing", "fixed",     "none"};
  return names.at(static_cast<std::size_t>(news));
}

std::string page(const std::string& title, const std::string& body) {
  return fmt::format(R"(<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width,initial-scale=1">
<link rel="icon" href="data:,"><title>{}</title><style>{}</style></head><body>
{}</body></html>
)",
                     escaped(title), style, body);
}

std::string badge(const std::string& verdict) {
  static const std::map<std::string, std::string> words = {{"pass", "&#10003; pass"},
                                                           {"known", "~ known failure"},
                                                           {"inconclusive", "? inconclusive"},
                                                           {"absent", "&ndash; did not run"}};
  if (verdict == "regressed") {
    return R"(<b class="fail">&#9650; regressed</b>)";
  }
  return words.contains(verdict)
             ? fmt::format(R"(<b class="{}">{}</b>)", verdict, words.at(verdict))
             : R"(<b class="fail">&#10007; FAIL</b>)";
}

std::string trend(const Series& series, std::size_t most, bool is_small) {
  const std::size_t first = series.moments.size() - std::min(most, series.moments.size());
  const std::span shown = std::span(series.moments).subspan(first);
  double low = infinity;
  double high = -infinity;
  for (const history::Moment& moment : shown) {
    low = std::isfinite(moment.sample.value) ? std::min(low, moment.sample.value) : low;
    high = std::isfinite(moment.sample.value) ? std::max(high, moment.sample.value) : high;
  }
  const double left = is_small ? 0 : 62;
  const auto x = [&](std::size_t place) {
    return std::lerp(
        left, 352.0,
        shown.size() == 1 ? 1 : static_cast<double>(place) / static_cast<double>(shown.size() - 1));
  };
  const auto y = [&](double value) {
    return high > low ? std::lerp(88.0, 16.0, (value - low) / (high - low)) : 52;
  };
  std::string points;
  std::string marks;
  for (std::size_t place = 0; place < shown.size(); ++place) {
    const history::Sample& sample = shown[place].sample;
    points +=
        std::isfinite(sample.value) ? fmt::format("{:.0f},{:.0f} ", x(place), y(sample.value)) : "";
    marks += history::severity_of(sample.verdict) > 1
                 ? fmt::format(R"(<text class="x" x="{:.0f}" y="10">&#10007;</text>)", x(place) - 4)
                 : "";
  }
  if (is_small) {
    return fmt::format(
        R"(<svg class="small" viewBox="0 0 360 104" preserveAspectRatio="none" aria-hidden="true"><polyline points="{}"/></svg>)",
        points);
  }
  for (const history::Change& change : series.changes) {
    marks += change.place > first
                 ? fmt::format(R"(<line x1="{0:.0f}" x2="{0:.0f}" y1="12" y2="92"/>)",
                               (x(change.place - first) + x(change.place - first - 1)) / 2)
                 : "";
  }
  if (std::isfinite(series.last().value)) {
    marks += fmt::format(R"(<circle cx="352" cy="{:.0f}" r="2.5"/>)", y(series.last().value));
    marks += label(56, y(high) + 4, value_text(series.key, high), "end") +
             (high > low ? label(56, 92, value_text(series.key, low), "end") : "");
  }
  return fmt::format(
      R"(<svg viewBox="0 0 360 110" role="img" aria-label="trend"><polyline points="{}"/>{}{}{}</svg>)",
      points, marks, label(left, 106, runs::day_of(shown.front().entry->time), "start"),
      label(356, 106, runs::day_of(shown.back().entry->time), "end"));
}

std::string histogram(const history::Sample& sample) {
  constexpr std::array<const char*, ulp_bin_limits.size()> names = {"0",    "1",      "2",   "3-4",
                                                                    "5-16", "17-256", "more"};
  const std::vector<std::int64_t> counts = history::counts_in(sample.histogram);
  const auto total = static_cast<double>(std::reduce(counts.begin(), counts.end()));
  if (counts.size() != names.size() || total <= 0) {
    return "";
  }
  std::string bars;
  for (std::size_t bin = 0; bin < names.size(); ++bin) {
    const double height = std::ceil(76 * static_cast<double>(counts[bin]) / total);
    const double x = 30 + 50 * static_cast<double>(bin);
    bars += fmt::format(R"(<rect x="{:.0f}" y="{:.0f}" width="36" height="{:.0f}"/>)", x - 18,
                        92 - height, height);
    bars += label(x, 88 - height, with_commas(counts[bin]), "middle") +
            label(x, 106, names.at(bin), "middle");
  }
  return fmt::format(
      R"(<div><h3>Elements by ULP from fp64</h3><svg viewBox="0 0 360 110" role="img" aria-label="ULP histogram">{}</svg></div>)",
      bars);
}

std::string latest_value(const Series& series) {
  return series.key.metric == "run" || series.key.metric == "coverage"
             ? ""
             : value_text(series.key, series.last().value);
}

std::string change_item(const Series& series, const history::Change& change) {
  const history::Moment& after = series.moments[change.place];
  const std::string what =
      change.is_of_verdict
          ? "Stopped passing"
          : fmt::format(
                "{} from {} to {}", change.after > change.before ? "&#9650; Rose" : "&#9660; Fell",
                value_text(series.key, change.before), value_text(series.key, change.after));
  const std::string command = history::bisect_command(series, change);
  std::string advice = "<pre>" + escaped(command) + "</pre>";
  if (command.empty()) {
    advice =
        series.key.metric == "coverage"
            ? ""
            : "<br><small>The commit is the same, so look at the machine or its software.</small>";
  }
  return fmt::format("{} on {}, in {}..{} <small>{}</small>{}", what,
                     runs::day_of(after.entry->time),
                     commit_text(*series.moments[change.previous].entry), commit_text(*after.entry),
                     escaped(after.entry->subject.substr(0, 100)), advice);
}

}  // namespace ulpgate::dashboard

#include <fmt/format.h>

#include <algorithm>

#include "harness/base/strings.h"
#include "harness/base/text.h"
#include "harness/report/bisect/report.h"
#include "harness/report/bisect/wording.h"
#include "harness/report/markup.h"
#include "harness/report/page.h"
#include "harness/report/svg_chart.h"

namespace ulpgate {
namespace {

using bisect::Measurement;
using Rows = std::vector<const Measurement*>;

std::string command_entry(const std::string& term, const std::string& command) {
  return command.empty() ? ""
                         : fmt::format("<dt>{}</dt><dd><code>{}</code></dd>\n", escaped(term),
                                       escaped(command));
}

std::string culprit_section(const bisect::Culprit& culprit, const bisect::Result& result) {
  const auto entry = [](const TableRow& fact) { return page_entry(fact[0], fact[1]); };
  const std::string changes = log_changes(culprit, "");
  return fmt::format("<h2>{}: {}</h2><dl>{}{}</dl>{}\n", escaped(metric_name(culprit, result)),
                     escaped(line_of(culprit.label)), join(facts_of(culprit, result), entry, ""),
                     command_entry("rerun", culprit.rerun),
                     changes.empty() ? ""
                                     : "<p>Its log, against the one before:</p><pre>" +
                                           escaped(changes) + "</pre>");
}

std::string list_section(std::string_view title, const std::vector<std::string>& lines) {
  const auto item = [](const std::string& line) { return "<li>" + escaped(line) + "</li>"; };
  return lines.empty() ? "" : fmt::format("<h2>{}</h2><ul>{}</ul>\n", title, join(lines, item, ""));
}

/// A class of the page's style.
std::string kind_of(const Measurement& row, const bisect::Result& result) {
  const auto is_in = [&](const Path& log) {
    return std::ranges::count(row.folders, log.parent_path()) > 0;
  };
  for (const bisect::Culprit& culprit : result.culprits) {
    if (is_in(culprit.log) || is_in(culprit.parent_log)) {
      return is_in(culprit.log) ? "culprit" : "parent";
    }
  }
  if (row.is_good_end || row.is_bad_end) {
    return row.is_good_end ? "baseline" : "candidate";
  }
  return "other";
}

/// A dot for each run.
std::string draw_by_place(const std::string& title, const Rows& rows, const bisect::Result& result,
                          const std::function<std::vector<double>(const Measurement&)>& values_of) {
  constexpr std::array nouns = {"commits", "values", "settings"};
  Chart chart{
      title,
      {},
      fmt::format("{} after the older end", rows.front()->label.is_commit
                                                ? "commits"
                                                : nouns.at(static_cast<std::size_t>(result.kind)))};
  for (const Measurement* row : rows) {
    std::vector<runs::Point> points;
    std::ranges::transform(values_of(*row), std::back_inserter(points), [&](double value) {
      return runs::Point{static_cast<runs::Step>(row->place), value};
    });
    chart.traces.push_back(
        {line_of(row->label), kind_of(*row, result), thinned(points, points.size()), true});
  }
  return draw_in_svg(chart);
}

/// Each less `base`, if there is one.
std::string draw_curves(const std::string& title, const Rows& rows, const bisect::Result& result,
                        const runs::Curve* base) {
  constexpr std::size_t max_points = 600;
  Chart chart{title, {}};
  for (const Measurement* row : rows) {
    std::vector<runs::Point> points =
        row->curve.size() > 1 ? row->curve.points() : std::vector<runs::Point>();
    for (runs::Point& point : points) {
      point.value -= base == nullptr ? 0 : base->at(point.step).value_or(NAN);
    }
    chart.traces.push_back(
        {line_of(row->label), kind_of(*row, result), thinned(points, max_points)});
  }
  // What is drawn last lies on top, and the bad end's dashes let the culprit show through.
  std::ranges::stable_sort(chart.traces, {}, [](const Trace& each) {
    return std::pair(each.kind != "other", each.kind == "candidate");
  });
  return draw_in_svg(chart);
}

std::string charts_of(const Rows& rows, const bisect::Result& result) {
  const Measurement& first = *rows.front();
  const std::string where = first.search.empty() ? "" : ", among " + first.search;
  const std::string name = result.series.empty() ? "Loss" : result.series;
  const std::string level =
      first.step ? fmt::format("{} at step {}", name, *first.step) : name + " of each whole run";
  std::string html =
      draw_by_place(level + where, rows, result,
                    result.series.empty() ? &Measurement::losses : &Measurement::figures);
  html += draw_by_place("Time, against the good end's" + where, rows, result, &Measurement::times);
  if (std::ranges::any_of(rows, [](const Measurement* row) { return row->failures > 0; })) {
    html += draw_by_place(
        "Share of runs that failed" + where, rows, result, [](const Measurement& row) {
          return std::vector<double>(row.runs == 0 ? 0 : 1,
                                     static_cast<double>(row.failures) /
                                         static_cast<double>(std::max<std::size_t>(row.runs, 1)));
        });
  }
  return html + draw_curves(name + " by step" + where, rows, result, nullptr) +
         draw_curves(name + " minus the older end's" + where, rows, result, &first.curve);
}

std::string measurements_section(const bisect::Result& result) {
  std::vector<Rows> searches;
  for (const Measurement& row : result.measurements) {
    if (searches.empty() || searches.back().front()->search != row.search) {
      searches.emplace_back();
    }
    searches.back().push_back(&row);
  }
  const auto key = [](const TableRow& each) {
    return fmt::format("<span>{} {}</span>", key_in_svg(each[0]), each[1]);
  };
  const std::vector<TableRow> keys = {{"baseline", "good end"},
                                      {"parent", "parent"},
                                      {"culprit", "culprit"},
                                      {"candidate", "bad end"},
                                      {"other", "other probes"}};
  const std::string charts =
      join(searches, [&](const Rows& rows) { return charts_of(rows, result); }, "");
  std::string html =
      charts.empty() ? "" : R"(<p class="keys">)" + join(keys, key, " ") + "</p>" + charts;
  html += R"(<h2>Measurements</h2><div class="table" tabindex="0"><table>)";
  for (const char* cell = "th";
       const TableRow& row : without_empty_columns(measurement_rows(result))) {
    html += "<tr>" +
            join(
                row,
                [&](const std::string& text) {
                  return fmt::format("<{0}>{1}</{0}>", cell, escaped(text));
                },
                "") +
            "</tr>\n";
    cell = "td";
  }
  return html + "</table></div>\n";
}

}  // namespace

std::string html_report(const bisect::Result& result) {
  std::string body = "<p>" + escaped(headline(result)) + ".</p>\n";
  for (const bisect::Culprit& culprit : result.culprits) {
    body += culprit_section(culprit, result);
  }
  for (const std::string& note : result.notes) {
    body += "<p>" + replaced(escaped(note), "\n", "<br>") + "</p>\n";
  }
  body += list_section("Candidates", candidate_lines(result)) +
          list_section("Other changes of the loss", other_change_lines(result));
  body += result.measurements.empty() ? "" : measurements_section(result);
  for (const TableRow& step : next_steps(result)) {
    body += fmt::format("<p>{}:</p><pre>{}</pre>\n", step[0], escaped(step[1]));
  }
  return page(lower_case(title_of(result)), body);
}

}  // namespace ulpgate

#include "harness/report/runs/html.h"

#include <fmt/format.h>

#include <algorithm>

#include "harness/base/text.h"
#include "harness/report/chart.h"
#include "harness/report/markup.h"
#include "harness/report/page.h"
#include "harness/report/runs/wording.h"

namespace ulpgate {
namespace {

using runs::Comparison;

constexpr std::size_t max_points = 1500;

std::string draw(const Chart& chart) {
  constexpr double left = 85;
  constexpr double width = 785;
  constexpr double top = 10;
  constexpr double height = 230;
  const Axis steps = step_axis(chart);
  const Axis values = value_axis(chart);
  if (steps.low > steps.high) {
    return "";
  }
  std::string svg =
      fmt::format(R"(<h2>{0}</h2><svg viewBox="0 0 900 270" role="img" aria-label="{0}">)",
                  escaped(chart.title));
  for (const double share : {0.0, 0.25, 0.5, 0.75, 1.0}) {
    svg += fmt::format(
        R"(<line x1="{0}" x2="{1}" y1="{2}" y2="{2}"/><text x="{3}" y="{4}" text-anchor="end">{5:.4g}</text>)",
        left, left + width, top + height * (1 - share), left - 6, top + height * (1 - share) + 4,
        values.low + share * (values.high - values.low));
    svg += fmt::format(R"(<text x="{}" y="262" text-anchor="middle">{}{:.0f}</text>)",
                       left + width * share, share == 0 ? "step " : "",
                       steps.low + share * (steps.high - steps.low));
  }
  const auto coordinates = [&](const runs::Point& point) {
    return fmt::format("{:.1f},{:.1f}", left + width * steps.place(static_cast<double>(point.step)),
                       top + height * (1 - values.place(point.value)));
  };
  for (const Trace& trace : chart.traces) {
    svg += fmt::format(R"(<{0} class="{1}" points="{2}"><title>{3}</title></{0}>)",
                       trace.kind == "band" ? "polygon" : "polyline", trace.kind,
                       join(trace.points, coordinates, " "), escaped(trace.label));
  }
  return svg + "</svg>\n";
}

std::vector<runs::Point> points_of(const runs::Aligned& aligned, const runs::Values& values) {
  std::vector<runs::Point> points;
  points.reserve(aligned.size());
  for (std::size_t place = 0; place < aligned.size(); ++place) {
    points.push_back({aligned.steps[place], values[place]});
  }
  return thinned(points, max_points);
}

std::string draw_gap(const runs::LossVerdict& verdict) {
  const runs::Aligned& aligned = verdict.aligned;
  Trace band{"noise band for the mean over each fifth of the run", "band", {}};
  for (const runs::Band& each : verdict.bands) {
    for (const std::size_t place : {each.window.first, each.window.last - 1}) {
      band.points.push_back({aligned.steps[place], each.same});
      band.points.insert(band.points.begin(), {aligned.steps[place], -each.same});
    }
  }
  return draw({"Candidate minus baseline, with the noise band in grey",
               {band, {"difference", "candidate", points_of(aligned, aligned.gap)}}});
}

std::string draw_times(const runs::TimeVerdict& verdict) {
  const runs::Aligned& aligned = verdict.aligned;
  return draw(
      {verdict.from_throughput ? "1 / throughput, after warm-up" : "Step time in ms, after warm-up",
       {{"baseline", "baseline", points_of(aligned, aligned.baseline)},
        {"candidate", "candidate", points_of(aligned, aligned.candidate)}}});
}

std::string summary_of(const Comparison& comparison) {
  const auto key = [](std::string_view kind) {
    return fmt::format(
        R"(<svg class="key" viewBox="0 0 30 10"><polyline class="{0}" points="0,5 30,5"/></svg> {0})",
        kind);
  };
  std::string list =
      page_entry(key("baseline"), join(comparison.baselines,
                                       [](const runs::Run& run) { return run.path.string(); })) +
      page_entry(key("candidate"), comparison.candidate.path);
  if (const std::optional<runs::Crash>& crash = comparison.candidate.crash) {
    list +=
        page_entry("crash", describe(*crash) + (crash->frame.empty() ? "" : " at " + crash->frame));
  }
  list += page_entry(
      "loss", fmt::format("{}: {}", name_of(comparison.loss.outcome), explain_loss(comparison)));
  list += page_entry(
      "time", fmt::format("{}: {}", name_of(comparison.time.outcome), explain_time(comparison)));
  for (const runs::Ratio& row : comparison.time.rows) {
    list += page_entry(name_of(row.outcome), describe(row));
  }
  for (const std::string& caveat : caveats(comparison)) {
    list += page_entry("note", caveat);
  }
  return "<dl>" + list + "</dl>\n";
}

std::string list_changes(const std::vector<runs::Change>& changes) {
  const std::string text = changed_lines(changes, "", std::string::npos);
  return text.empty() ? ""
                      : "<h2>What else changed (- baseline, + candidate)</h2><pre>" +
                            escaped(text) + "</pre>\n";
}

}  // namespace

std::string html_report(const Comparison& comparison) {
  return page(name_of(comparison.outcome),
              summary_of(comparison) + draw(loss_chart(comparison)) + draw_gap(comparison.loss) +
                  draw_times(comparison.time) + list_changes(comparison.changes));
}

}  // namespace ulpgate

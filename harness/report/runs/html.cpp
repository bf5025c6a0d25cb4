#include "harness/report/runs/html.h"

#include <fmt/format.h>

#include <algorithm>

#include "harness/base/text.h"
#include "harness/report/chart.h"
#include "harness/report/markup.h"
#include "harness/report/page.h"
#include "harness/report/runs/wording.h"
#include "harness/report/svg_chart.h"

namespace ulpgate {
namespace {

using runs::Comparison;

constexpr std::size_t max_points = 1500;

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
  return draw_in_svg({"Candidate minus baseline, with the noise band in grey",
                      {band, {"difference", "candidate", points_of(aligned, aligned.gap)}}});
}

std::string draw_times(const runs::TimeVerdict& verdict) {
  const runs::Aligned& aligned = verdict.aligned;
  return draw_in_svg(
      {verdict.from_throughput ? "1 / throughput, after warm-up" : "Step time in ms, after warm-up",
       {{"baseline", "baseline", points_of(aligned, aligned.baseline)},
        {"candidate", "candidate", points_of(aligned, aligned.candidate)}}});
}

std::string summary_of(const Comparison& comparison) {
  const auto key = [](const std::string& kind) { return key_in_svg(kind) + " " + kind; };
  std::string list =
      page_entry(key("baseline"), join(comparison.baselines,
                                       [](const runs::Run& run) { return run.path.string(); })) +
      page_entry(key("candidate"), comparison.candidate.path);
  if (const std::optional<runs::Crash>& crash = comparison.candidate.crash) {
    list +=
        page_entry("crash", describe(*crash) + (crash->frame.empty() ? "" : " at " + crash->frame));
  }
  for (const TableRow& row : verdict_rows(comparison)) {
    list += page_entry(row[0], row[1]);
  }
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
              summary_of(comparison) + draw_in_svg(loss_chart(comparison)) +
                  draw_gap(comparison.loss) + draw_times(comparison.time) +
                  list_changes(comparison.changes));
}

}  // namespace ulpgate

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "harness/base/text.h"
#include "harness/report/markup.h"
#include "harness/report/page.h"
#include "harness/report/trace/report.h"

namespace ulpgate {
namespace {

using trace::Deviation;

/// The error of each module, in the order in which they ran, under the band that is explained.
std::string draw_depth(const trace::Diff& diff, trace::Phase phase) {
  constexpr double left = 60;
  constexpr double width = 825;
  constexpr double top = 10;
  constexpr double height = 230;
  std::vector<Deviation> points = diff.by_depth;
  std::erase_if(points, [&](const Deviation& each) { return each.phase != phase; });
  double smallest = 1e-3;
  for (const Deviation& each : points) {
    smallest =
        std::min({smallest, each.excess.explained, each.excess.error > 0 ? each.excess.error : 1});
  }
  const int decades = static_cast<int>(std::min(std::ceil(-std::log10(smallest)) + 1, 10.0));
  const auto y_of = [&](double value) {
    return top + height * std::clamp(-std::log10(std::max(value, 1e-300) / 2) / decades, 0.0, 1.0);
  };
  if (points.empty()) {
    return "";
  }
  std::string svg =
      fmt::format(R"(<h2>{0}</h2><svg viewBox="0 0 900 270" role="img" aria-label="{0}">)",
                  fmt::format("Error against depth: {}, step {}", name_of(phase), points[0].step));
  for (int decade = 0; decade < decades; ++decade) {
    const double y = y_of(std::pow(10, -decade));
    svg += fmt::format(
        R"(<line x1="{0}" x2="{1}" y1="{2:.1f}" y2="{2:.1f}"/><text x="{3}" y="{4:.1f}" text-anchor="end">{5:g}</text>)",
        left, left + width, y, left - 6, y + 4, std::pow(10, -decade));
  }
  const double pitch = width / static_cast<double>(points.size());
  std::string band = fmt::format("{},{}", left, top + height);
  std::string marks;
  for (double x = left; const Deviation& each : points) {
    band +=
        fmt::format(" {0:.1f},{2:.1f} {1:.1f},{2:.1f}", x, x + pitch, y_of(each.excess.explained));
    const bool is_fault = each.origin == trace::Origin::fault;
    marks += fmt::format(
        R"(<circle class="{}" cx="{:.1f}" cy="{:.1f}" r="{}"><title>{}</title></circle>)",
        is_fault ? "fault" : "module", x + pitch / 2, y_of(each.excess.error), is_fault ? 6 : 3,
        escaped(place_of(each, diff) + ": " + facts_of(each)[0][1]));
    x += pitch;
  }
  return svg +
         fmt::format(
             R"(<polygon points="{} {},{}"/>{}<text x="{}" y="262">{}</text><text x="{}" y="262" text-anchor="end">{}</text></svg>)",
             band, left + width, top + height, marks, left, escaped(points.front().module),
             left + width, escaped(points.back().module)) +
         "\n";
}

std::string list_of(const std::vector<TableRow>& rows) {
  const auto line = [](const TableRow& row) { return page_entry(row[0], row[1]); };
  return "<dl>" + join(rows, line, "") + "</dl>\n";
}

}  // namespace

std::string html_report(const trace::Diff& diff) {
  std::vector<TableRow> remarks = remarks_of(diff);
  remarks.insert(remarks.begin(), {{"good", diff.good}, {"bad", diff.bad}});
  const std::string title = headline(diff);
  std::string body = "<p>" + escaped(title.substr(title.find(' '))) + "</p>" + list_of(remarks);
  if (!diff.by_depth.empty()) {
    body +=
        "<p>Each dot is a module, in the order in which they ran: its relative error between the "
        "runs. "
        "The grey band is what its inputs' difference and rounding explain. Faults are the large "
        "dots, and equal bits lie on the floor.</p>\n";
  }
  for (const trace::Phase phase :
       {trace::Phase::forward, trace::Phase::backward, trace::Phase::optimizer}) {
    body += draw_depth(diff, phase);
  }
  for (const Deviation& fault : diff.faults) {
    body += "<h2>" + escaped(place_of(fault, diff)) + "</h2>" + list_of(facts_of(fault));
  }
  return page(name_of(diff.verdict), body);
}

}  // namespace ulpgate

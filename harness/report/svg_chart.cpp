#include "harness/report/svg_chart.h"

#include <fmt/format.h>

#include <cmath>

#include "harness/base/text.h"
#include "harness/report/markup.h"

namespace ulpgate {
namespace {

/// Round numbers within the axis, about five of them, and at least `min_pitch` apart.
std::vector<double> ticks_of(const Axis& axis, double min_pitch) {
  const double span = axis.high - axis.low;
  if (span <= 1e-9 * std::abs(axis.high)) {
    return {axis.low};
  }
  double pitch = std::pow(10, std::floor(std::log10(span / 5)));
  for (const double factor : {2.0, 2.5, 2.0}) {
    pitch *= span / pitch > 6 ? factor : 1;
  }
  pitch = std::max(pitch, min_pitch);
  std::vector<double> ticks;
  for (double count = std::ceil(axis.low / pitch); count * pitch <= axis.high;) {
    ticks.push_back(count++ * pitch + 0.0);
  }
  return ticks;
}

}  // namespace

std::string draw_in_svg(const Chart& chart) {
  constexpr double left = 85;
  constexpr double width = 785;
  constexpr double top = 10;
  constexpr double height = 330;
  const Axis steps = step_axis(chart);
  const Axis values = value_axis(chart);
  if (steps.low > steps.high) {
    return "";
  }
  const auto x_of = [&](double step) { return left + width * steps.place(step); };
  const auto y_of = [&](double value) { return top + height * (1 - values.place(value)); };
  std::string svg =
      fmt::format(R"(<h2>{0}</h2><svg viewBox="0 0 900 400" role="img" aria-label="{0}">)",
                  escaped(chart.title));
  for (const double tick : ticks_of(values, 0)) {
    svg += fmt::format(
        R"(<line x1="{0}" x2="{1}" y1="{2:.1f}" y2="{2:.1f}"/><text x="{3}" y="{4:.1f}" text-anchor="end">{5:.7g}</text>)",
        left, left + width, y_of(tick), left - 12, y_of(tick) + 4, tick);
  }
  for (const double tick : ticks_of(steps, 1)) {
    svg += fmt::format(R"(<text x="{:.1f}" y="370" text-anchor="middle">{:.0f}</text>)", x_of(tick),
                       tick);
  }
  svg += fmt::format(R"(<text x="{}" y="396" text-anchor="middle">{}</text>)", left + width / 2,
                     escaped(chart.across));
  const auto coordinates = [&](const runs::Point& point) {
    return fmt::format("{:.1f},{:.1f}", x_of(static_cast<double>(point.step)), y_of(point.value));
  };
  for (const Trace& trace : chart.traces) {
    const auto dot = [&](const runs::Point& point) {
      return fmt::format(
          R"(<circle class="{}" cx="{:.1f}" cy="{:.1f}" r="5"><title>{:.6g}: {}</title></circle>)",
          trace.kind, x_of(static_cast<double>(point.step)), y_of(point.value), point.value,
          escaped(trace.label));
    };
    svg += trace.is_dotted || trace.points.size() == 1
               ? join(trace.points, dot, "")
               : fmt::format(R"(<{0} class="{1}" points="{2}"><title>{3}</title></{0}>)",
                             trace.kind == "band" ? "polygon" : "polyline", trace.kind,
                             join(trace.points, coordinates, " "), escaped(trace.label));
  }
  return svg + "</svg>\n";
}

std::string key_in_svg(const std::string& kind) {
  return fmt::format(
      R"(<svg class="key" viewBox="0 0 30 10"><polyline class="{}" points="0,5 30,5"/></svg>)",
      kind);
}

}  // namespace ulpgate

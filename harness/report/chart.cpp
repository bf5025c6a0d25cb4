#include "harness/report/chart.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace ulpgate {
namespace {

template <class Part>
Axis axis_of(const Chart& chart, Part part) {
  Axis axis{HUGE_VAL, -HUGE_VAL};
  for (const Trace& trace : chart.traces) {
    for (const runs::Point& point : trace.points) {
      axis = {std::min(axis.low, part(point)), std::max(axis.high, part(point))};
    }
  }
  return axis;
}

}  // namespace

std::vector<runs::Point> thinned(const std::vector<runs::Point>& points, std::size_t most) {
  std::vector<runs::Point> finite;
  std::ranges::copy_if(points, std::back_inserter(finite),
                       [](const runs::Point& point) { return std::abs(point.value) < 1e300; });
  if (finite.size() <= most) {
    return finite;
  }
  std::vector<runs::Point> result = {finite.front()};
  const std::size_t stretch = 2 * finite.size() / most + 1;
  for (std::size_t first = 0; first < finite.size(); first += stretch) {
    const auto part = std::span(finite).subspan(first, std::min(stretch, finite.size() - first));
    const auto [low, high] = std::ranges::minmax_element(part, {}, &runs::Point::value);
    result.insert(result.end(), {*std::min(low, high), *std::max(low, high)});
  }
  result.push_back(finite.back());
  return result;
}

double Axis::place(double value) const {
  return high > low ? std::clamp((value - low) / (high - low), 0.0, 1.0) : 0.5;
}

Axis step_axis(const Chart& chart) {
  return axis_of(chart, [](const runs::Point& point) { return static_cast<double>(point.step); });
}

Axis value_axis(const Chart& chart) {
  return axis_of(chart, [](const runs::Point& point) { return point.value; });
}

Chart chart_of(const runs::Comparison& comparison, std::string title,
               runs::Curve runs::Run::* series) {
  constexpr std::size_t max_points = 1500;
  Chart chart{std::move(title), {}};
  for (const runs::Run& run : comparison.baselines) {
    chart.traces.push_back({run.path, "baseline", thinned((run.*series).points(), max_points)});
  }
  chart.traces.push_back({comparison.candidate.path, "candidate",
                          thinned((comparison.candidate.*series).points(), max_points)});
  return chart;
}

Chart loss_chart(const runs::Comparison& comparison) {
  if (comparison.metric) {
    return chart_of(comparison, comparison.candidate.series, &runs::Run::metric);
  }
  return comparison.loss.is_validation
             ? chart_of(comparison, "Validation loss", &runs::Run::val_loss)
             : chart_of(comparison, "Loss", &runs::Run::loss);
}

std::string draw_in_terminal(const Chart& chart) {
  constexpr std::size_t width = 66;
  constexpr std::size_t height = 10;
  const Axis steps = step_axis(chart);
  const Axis values = value_axis(chart);
  if (steps.low > steps.high) {
    return "";
  }
  const auto cell = [](double place, std::size_t count) {
    return static_cast<std::size_t>(std::lround(place * static_cast<double>(count - 1)));
  };
  std::vector<std::string> rows(height, std::string(width, ' '));
  for (const Trace& trace : chart.traces) {
    const char own = trace.kind == "candidate" ? 'x' : 'o';
    for (const runs::Point& point : trace.points) {
      char& mark = rows[cell(1 - values.place(point.value), height)]
                       [cell(steps.place(static_cast<double>(point.step)), width)];
      mark = mark == ' ' || mark == own ? own : '*';
    }
  }
  std::string text = fmt::format("{}: o baseline, x candidate, * both\n", chart.title);
  for (std::size_t row = 0; row < height; ++row) {
    const bool has_label = row == 0 || row + 1 == height;
    rows[row].erase(rows[row].find_last_not_of(' ') + 1);
    text += fmt::format("{:>10} |{}\n",
                        has_label ? fmt::format("{:.4g}", row == 0 ? values.high : values.low) : "",
                        rows[row]);
  }
  return text + fmt::format("{:>10}  {:<{}.0f}{:>{}.0f}\n", "step", steps.low, width / 2,
                            steps.high, width / 2);
}

}  // namespace ulpgate

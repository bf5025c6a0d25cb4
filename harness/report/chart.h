// Curves, thinned and scaled for drawing, and their picture in a terminal.
#pragma once

#include <string>
#include <vector>

#include "harness/runs/compare/comparison.h"

namespace ulpgate {

struct Trace {
  std::string label;
  std::string kind;  ///< its class in the page's style, such as "baseline", "candidate" or "band"
  std::vector<runs::Point> points;
  bool is_dotted = false;  ///< its points are not joined
};

struct Chart {
  std::string title;
  std::vector<Trace> traces;
  std::string across = "step";  ///< what the points' steps count
};

/// At most about `most` finite points: the lowest and the highest of each stretch, so that a spike
/// stays.
std::vector<runs::Point> thinned(const std::vector<runs::Point>& points, std::size_t most);

/// From a value to a place between 0 and 1.
struct Axis {
  double low = 0;
  double high = 1;

  [[nodiscard]] double place(double value) const;
};
Axis step_axis(const Chart& chart);
Axis value_axis(const Chart& chart);

/// The baselines' and the candidate's curves of one series.
Chart chart_of(const runs::Comparison& comparison, std::string title,
               runs::Curve runs::Run::* series);
Chart loss_chart(const runs::Comparison& comparison);

/// Plain characters, which survive a CI log. Empty for a chart with no points.
std::string draw_in_terminal(const Chart& chart);

}  // namespace ulpgate

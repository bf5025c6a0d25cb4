// A chart's picture in a page.
#pragma once

#include "harness/report/chart.h"

namespace ulpgate {

/// With its title as a heading. Empty for a chart with no points.
std::string draw_in_svg(const Chart& chart);

/// A short stretch of a trace of this kind, for a legend.
std::string key_in_svg(const std::string& kind);

}  // namespace ulpgate

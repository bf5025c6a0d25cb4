#pragma once

#include <ostream>
#include <string>

#include "harness/runs/compare/comparison.h"

namespace ulpgate {

/// Straight to the stream, since the curves may have millions of points.
void write_json_report(std::ostream& stream, const runs::Run& run);

std::string json_report(const runs::Comparison& comparison);

}  // namespace ulpgate

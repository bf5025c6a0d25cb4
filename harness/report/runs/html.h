#pragma once

#include <string>

#include "harness/runs/compare/comparison.h"

namespace ulpgate {

/// One page with no script and nothing to fetch: the verdict, the curves, their difference within
/// the noise band, and the step times.
std::string html_report(const runs::Comparison& comparison);

}  // namespace ulpgate

#pragma once

#include <string>

#include "harness/runs/compare/comparison.h"

namespace ulpgate {

/// What was read from a log.
std::string text_report(const runs::Run& run);

/// The verdict, its three parts, what else changed, and the curves.
std::string text_report(const runs::Comparison& comparison);

}  // namespace ulpgate

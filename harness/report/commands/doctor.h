#pragma once

#include "harness/modes/doctor.h"

namespace ulpgate {

/// What is missing and essential. Empty if nothing is.
std::string complaint_of(const std::vector<Finding>& findings);

std::string text_report(const std::vector<Finding>& findings);
std::string json_report(const std::vector<Finding>& findings);

}  // namespace ulpgate

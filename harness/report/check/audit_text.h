// The report of an audit, whose cases each have a module and a phase.
#pragma once

#include "harness/report/styled.h"
#include "harness/results/report.h"

namespace ulpgate {

std::string audit_text(const Report& report, const TextStyle& style);

}  // namespace ulpgate

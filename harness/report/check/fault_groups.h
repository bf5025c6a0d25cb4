#pragma once

#include "harness/check/result.h"

namespace ulpgate {

/// Cases that do not pass for one reason, with the one that shows it best first.
using FaultGroup = std::vector<const CaseResult*>;

/// The row's cases that have its verdict, for each of a few distinct faults.
std::vector<FaultGroup> fault_groups(const SummaryRow& row, const Results& results);

}  // namespace ulpgate

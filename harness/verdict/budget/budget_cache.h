// The part of a budget that does not depend on any output, and files that keep it.
#pragma once

#include "harness/base/file.h"
#include "harness/verdict/budget/row_budget.h"

namespace ulpgate {

/// A block of rows that have the full budget.
struct KnownBlock {
  Rows rows;
  RowBudgets budgets;
  std::vector<Array> recipes;  ///< its values by each of the op's recipes that has a name
};

struct DerivedBudget {
  std::vector<KnownBlock> sample;
  Limits overall;
  double signal = 0;
  bool is_below_noise = false;
};

/// A file is a copy of memory, so only the build that wrote it may read it: callers keep a folder
/// for each build. One that is missing or damaged gives nothing.
std::optional<DerivedBudget> load_budget(const Path& path);

/// Processes may do this at once. It does nothing if the file would be huge or cannot be written.
void store_budget(const Path& path, const DerivedBudget& budget);

}  // namespace ulpgate

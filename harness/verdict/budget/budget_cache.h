// The part of a budget that does not depend on any output, and files that keep it.
#pragma once

#include <map>

#include "harness/base/file.h"
#include "harness/verdict/budget/row_budget.h"
#include "harness/verdict/budget/screening.h"

namespace ulpgate {

struct KnownRow {
  RowBudget budget;
  Array recipes;  ///< the row's values by each of the op's recipes
};

struct DerivedBudget {
  Screening screening;
  std::map<Index, KnownRow> rows;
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

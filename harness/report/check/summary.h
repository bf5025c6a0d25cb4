// Results gathered into the lines of a report.
#pragma once

#include <span>
#include <vector>

#include "harness/check/result.h"

namespace ulpgate {

/// Cases that do not pass for one reason, with the one that shows it best first.
using FaultGroup = std::vector<const CaseResult*>;

/// The cases of one kernel, dtype and target, or one judged file.
struct Summary {
  std::span<const CaseResult> cases;
  Verdict verdict = Verdict::pass;
  Accuracy accuracy;
  double budget_used = 0;
  std::vector<RecipeMatch> recipes;  ///< followed only if they are in every case
  std::map<const Op*, std::vector<RecipeMatch>> gradient_recipes;
  std::optional<Difference> from_simulator;
  Index moved = 0;         ///< elements, from their goldens
  bool is_excused = true;  ///< every case that does not pass is a known failure

  [[nodiscard]] const CaseResult& first() const { return cases.front(); }
  /// The cases that have the summary's verdict, for each of a few distinct faults.
  [[nodiscard]] std::vector<FaultGroup> faults() const;
};

std::vector<Summary> summarise(const Results& results, bool by_case);

}  // namespace ulpgate

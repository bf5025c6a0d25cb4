// The steps of a judgement that need no formula, but only its budget.
#pragma once

#include "harness/verdict/budget/budget.h"

namespace ulpgate {

/// An output beside its expected values and its budget.
struct Assessment {
  /// With `ulp`, that is the rule, and the budget is only reported.
  Assessment(Budget& budget, const Tensor& out, std::optional<double> ulp);

  /// Sets the verdict, with the reason for a doubt or the places of the errors. The arguments are
  /// the constructor's. If `out` `was_filled` with ones before the kernel ran, elements that were
  /// never written can be told. Only the host says where errors lie.
  void conclude(const Budget& budget, const Tensor& out, bool was_filled);

  Judgement judgement;
  std::optional<WorstElements> worst;  ///< if the rule is not the budget
  bool has_failed = false;
  Doubt doubt = Doubt::none;  ///< that stands if it has not
};

}  // namespace ulpgate

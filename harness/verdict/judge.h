// Judges outputs of one problem by one rule.
#pragma once

#include "harness/verdict/budget/budget.h"
#include "harness/verdict/judgement.h"
#include "harness/verdict/problem/problem.h"

namespace ulpgate {

/// Throws an Error, with the remedy, if the rule's recipe is not one for this op and storage
/// format.
void require_recipe(const Rule& rule, const Op& op, Format storage);

class Judge {
 public:
  /// Does all the work that does not depend on the output. `cache` may name a folder in which this
  /// build, and no other, keeps budgets.
  Judge(const Problem& problem, Rule rule, const Path& cache = {});
  Judge(const Judge&) = delete;
  Judge& operator=(const Judge&) = delete;

  /// `out` has the problem's dtype and its output's elements. If it `was_filled` with ones before
  /// the kernel ran, elements that were never written can be told.
  Judgement judge(const Tensor& out, bool was_filled = false);

  /// The fp64 result.
  [[nodiscard]] const Array& reference() const { return budget_.reference(); }

 private:
  [[nodiscard]] std::vector<RecipeMatch> match_recipes(const Tensor& out) const;

  Rule rule_;
  Slicer slicer_;
  FormulaSource source_;
  Budget budget_;
  const Recipe* recipe_;
  Array expected_;
};

}  // namespace ulpgate

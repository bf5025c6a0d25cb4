// Judges outputs of one problem by one rule.
#pragma once

#include "harness/verdict/budget/budget.h"
#include "harness/verdict/budget/formula_source.h"
#include "harness/verdict/judgement.h"
#include "harness/verdict/problem/problem.h"

namespace ulpgate {

/// Throws an Error, with the remedy, if the rule's recipe is not one for this op and storage
/// format.
void require_recipe(const Rule& rule, const Op& op, Format storage);

class Judge {
 public:
  /// Does all the work that does not depend on the output. `cache` may name a folder in which this
  /// build, and no other, keeps budgets. If the problem lies on a backend, so does the work.
  Judge(const Problem& problem, Rule rule, const Path& cache = {},
        std::shared_ptr<SharedWork> shared = nullptr);
  Judge(const Judge&) = delete;
  Judge& operator=(const Judge&) = delete;

  /// `out` has the problem's dtype and its output's elements. If it `was_filled` with ones before
  /// the kernel ran, elements that were never written can be told. It lies where the problem does,
  /// and only on the host is a failure diagnosed. Without `earlier`, no cause is sought.
  Judgement judge(const Tensor& out, bool was_filled = false,
                  const EarlierCauses& earlier = no_earlier_causes);

 private:
  [[nodiscard]] std::vector<RecipeMatch> match_recipes(const Tensor& out) const;

  Rule rule_;
  Slicer slicer_;
  const Recipe* recipe_;
  FormulaSource source_;
  Budget budget_;
};

}  // namespace ulpgate

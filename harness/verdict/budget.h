// The error budget of one problem, which serves every kernel and arch that shares its inputs.
#pragma once

#include <map>

#include "harness/verdict/judgement.h"
#include "harness/verdict/row_budget.h"
#include "harness/verdict/screening.h"

namespace ulpgate {

class Budget {
 public:
  /// `allowed` are the points of the contract. `slicer` must outlive this.
  Budget(const Slicer& slicer, Points allowed);

  /// The fp64 result, for every row.
  [[nodiscard]] const Array& reference() const { return screening_.reference; }
  /// The rows that always get the full budget.
  [[nodiscard]] const Rows& sampled_rows() const { return sample_.random; }
  /// The result of the op's recipe number `recipe`, on one of the sampled rows. Not yet rounded.
  [[nodiscard]] std::span<const double> recipe_row(std::size_t recipe, Index row) const;

  /// Runs the five tests. It works out, and keeps, the budget of any row that `out` makes suspect.
  BudgetUse spend(const Tensor& out, WorstElements& worst);

  [[nodiscard]] const Points& allowed() const { return allowed_; }
  /// The rows that had the full budget in the last `spend`.
  [[nodiscard]] const Rows& covered_rows() const { return covered_; }
  [[nodiscard]] const RowBudget& row(Index row) const { return rows_.at(row).budget; }
  /// The share of its own bound that each of a row's values uses. The bounds of a row that was
  /// only screened are generous estimates.
  [[nodiscard]] Array shares(Index row, const Array& values) const;

  /// Whether zeros would pass in place of a result that is not zero.
  [[nodiscard]] bool is_drowned() const;

 private:
  struct KnownRow {
    RowBudget budget;
    std::vector<Array> recipes;  ///< of its whole block
    Index place = 0;             ///< in that block
  };

  /// Works out the budget of those of `rows` that lack one, and returns their joint spread.
  Spread cover(const Rows& rows);
  [[nodiscard]] BudgetUse spend(const Rows& rows, const Array& values, WorstElements& worst) const;

  const Slicer& slicer_;
  Points allowed_;
  RowSample sample_;
  Screening screening_;
  std::map<Index, KnownRow> rows_;
  Rows covered_;
  Limits overall_;
  double signal_ = 0;
};

}  // namespace ulpgate

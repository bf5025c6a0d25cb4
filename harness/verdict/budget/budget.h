// The error budget of one problem, which serves every kernel and arch that shares its inputs.
#pragma once

#include "harness/verdict/budget/budget_cache.h"
#include "harness/verdict/budget/replay_source.h"
#include "harness/verdict/judgement.h"

namespace ulpgate {

class Budget {
 public:
  /// `source` must outlive this. If `cache` names a file, the budget is read from it or kept in it.
  explicit Budget(const ReplaySource& source, const Path& cache = {});

  [[nodiscard]] const OutputForm& form() const { return form_; }
  /// The fp64 result, for every row.
  [[nodiscard]] const Array& reference() const { return derived_.screening.reference; }
  /// The rows that always get the full budget.
  [[nodiscard]] const Rows& sampled_rows() const { return sample_.random; }
  /// The result of the op's recipe number `recipe`, on one of the sampled rows. Not yet rounded.
  [[nodiscard]] std::span<const double> recipe_row(std::size_t recipe, Index row) const;

  /// Runs the five tests, of which that of single elements is on every row. It works out, and
  /// keeps, the budget of any row that `out` makes suspect.
  BudgetUse spend(const Tensor& out, WorstElements& worst);

  /// The rows that had the full budget in the last `spend`.
  [[nodiscard]] const Rows& covered_rows() const { return covered_; }
  [[nodiscard]] const RowBudget& row(Index row) const { return derived_.rows.at(row).budget; }
  /// The share of its own bound that each of a row's values uses. The bounds of a row that was
  /// only screened are generous estimates.
  [[nodiscard]] Array shares(Index row, const Array& values) const;

  /// Whether zeros would pass in place of a result that is not zero.
  [[nodiscard]] bool is_below_noise() const { return derived_.is_below_noise; }

 private:
  void derive();
  [[nodiscard]] bool passes_zeros() const;
  /// Works out the budget of those of `rows` that lack one, and returns their joint spread.
  Spread cover(const Rows& rows);
  /// Rows that are not covered, among which is an element beyond its bound. None if there is none.
  [[nodiscard]] Rows rows_beyond_bounds(const Tensor& out) const;
  [[nodiscard]] BudgetUse spend(const Rows& rows, const Array& values, WorstElements& worst) const;

  const ReplaySource& source_;
  OutputForm form_;
  RowSample sample_;
  DerivedBudget derived_;
  Rows covered_;
};

}  // namespace ulpgate

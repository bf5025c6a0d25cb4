// The error budget of one problem, which serves every kernel and arch that shares its inputs.
#pragma once

#include "harness/verdict/budget/budget_cache.h"
#include "harness/verdict/budget/screening.h"

namespace ulpgate {

struct Spending {
  BudgetUse use;
  UlpCounts comparison;
};

class Budget {
 public:
  /// `source` must outlive this. If `cache` names a file, the budget is read from it or kept in it.
  explicit Budget(const ReplaySource& source, const Path& cache = {});

  [[nodiscard]] const OutputForm& form() const { return form_; }
  /// The rows that always get the full budget.
  [[nodiscard]] const Rows& sampled_rows() const { return sample_.random; }
  [[nodiscard]] const std::vector<KnownBlock>& sampled_blocks() const { return derived_.sample; }
  /// Whether zeros would pass in place of a result that is not zero.
  [[nodiscard]] bool is_below_noise() const { return derived_.is_below_noise; }

  /// Runs the five tests, of which that of single elements is on every row. It works out the budget
  /// of any row that `out` makes suspect. `out` lies where the source's replays do.
  Spending spend(const Tensor& out, double allowed_ulp = infinity);

  // The rest is about the output of the last `spend`, and for the host alone.

  /// The rows that had the full budget.
  [[nodiscard]] Rows covered_rows() const;
  /// Of one of those.
  [[nodiscard]] RowBudgets row(Index row) const;
  /// The reference of any row, or its values by the form's recipe.
  [[nodiscard]] Array expected_row(Index row) const;
  /// By the share of their own bounds.
  [[nodiscard]] WorstElements worst_elements(const Tensor& out) const;

  using RowVisitor =
      std::function<void(Index row, std::span<const double> values,
                         std::span<const double> reference, std::span<const double> shares)>;
  /// Visits each row that may have an element beyond its bound, one at a time and in any order. The
  /// bounds of a row that was only screened are generous estimates.
  void visit_wrong_rows(const Tensor& out, const RowVisitor& visit) const;

 private:
  void derive();
  /// Those of the sample, and then the others.
  [[nodiscard]] std::vector<const KnownBlock*> covered_blocks() const;
  /// The block of a covered row, and its place in that. Null for another row.
  [[nodiscard]] std::pair<const KnownBlock*, Index> find(Index row) const;
  [[nodiscard]] Rows uncovered(const Rows& rows) const;
  [[nodiscard]] KnownBlock derive_block(const Rows& block, Spread* pooled) const;
  [[nodiscard]] const Array& expected_of(const KnownBlock& block) const;
  void cover(const Rows& rows);
  /// Covers a block of the `open` rows that has an element beyond its bound, if one has.
  void cover_first_wrong(const Rows& open, const Tensor& out);
  /// On the covered rows. Without `out`, on zeros.
  [[nodiscard]] BudgetUse use_of(const Tensor* out) const;

  const ReplaySource& source_;
  OutputForm form_;
  RowSample sample_;
  DerivedBudget derived_;
  std::vector<KnownBlock> more_;
  std::vector<Rows> gross_;
};

}  // namespace ulpgate

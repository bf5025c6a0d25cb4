#include "harness/verdict/budget/budget.h"

#include <algorithm>
#include <atomic>
#include <iterator>

#include "harness/base/parallel.h"
#include "harness/verdict/budget/element_bounds.h"

namespace ulpgate {
namespace {

Rows united(const Rows& a, const Rows& b) {
  Rows result;
  std::ranges::set_union(a, b, std::back_inserter(result));
  return result;
}

/// One row of each array.
Array rows_of(const std::vector<Array>& arrays, Index row) {
  Array result(std::ssize(arrays), arrays.empty() ? 0 : arrays.front().cols());
  for (Index i = 0; i < result.rows(); ++i) {
    std::ranges::copy(arrays[static_cast<std::size_t>(i)].row(row), result.row(i).begin());
  }
  return result;
}

}  // namespace

Budget::Budget(const ReplaySource& source, const Path& cache)
    : source_(source), form_(source.form()), sample_(source.sample()) {
  if (std::optional<DerivedBudget> kept = cache.empty() ? std::nullopt : load_budget(cache)) {
    derived_ = std::move(*kept);
    return;
  }
  derive();
  derived_.is_below_noise = passes_zeros();
  if (!cache.empty()) {
    store_budget(cache, derived_);
  }
}

void Budget::derive() {
  const Spread spread = cover(sample_.random);
  derived_.overall = limits_of(spread, 1);
  derived_.signal = spread.signal;
  if (std::ssize(sample_.random) < form_.rows()) {
    derived_.screening = source_.screening();
    return;
  }
  derived_.screening.reference = Array(form_.rows(), form_.cols());
  for (const auto& [row, known] : derived_.rows) {
    std::ranges::transform(known.budget.elements(), derived_.screening.reference.row(row).begin(),
                           &RowBudget::Element::reference);
  }
}

Spread Budget::cover(const Rows& rows) {
  Rows missing;
  std::ranges::copy_if(rows, std::back_inserter(missing),
                       [this](Index row) { return derived_.rows.try_emplace(row).second; });
  const std::vector<Rows> blocks = source_.blocks(missing);
  std::vector<Spread> spreads(blocks.size());
  parallel_for(blocks.size(), [&](std::size_t number) {
    const Rows& block = blocks[number];
    const Replays replays = source_.replays(block);
    for (std::size_t i = 0; i < block.size(); ++i) {
      const auto place = static_cast<Index>(i);
      derived_.rows.at(block[i]) = {
          RowBudget(replays, place, form_.dtype, form_.rows(), spreads[number]),
          rows_of(replays.named, place)};
    }
  });
  Spread total;
  for (const Spread& spread : spreads) {
    total += spread;
  }
  return total;
}

std::span<const double> Budget::recipe_row(std::size_t recipe, Index row) const {
  return derived_.rows.at(row).recipes.row(static_cast<Index>(recipe));
}

Rows Budget::rows_beyond_bounds(const Tensor& out) const {
  const std::vector<Rows> blocks =
      source_.blocks(rows_beyond_estimates(source_, derived_.screening, covered_, out));
  // The first block that has one, whichever thread gets there first.
  std::vector<Rows> found(blocks.size());
  std::atomic<std::size_t> first = blocks.size();
  parallel_for(blocks.size(), [&](std::size_t number) {
    if (number > first) {
      return;
    }
    const Replays replays = source_.replays(blocks[number]);
    for (Index place = 0; const Index row : blocks[number]) {
      Spread ignored;
      const RowBudget budget(replays, place++, form_.dtype, form_.rows(), ignored);
      if (!budget.is_within_bounds(out.slice(row, 1).row(0))) {
        found[number].push_back(row);
        first = std::min(first.load(), number);
      }
    }
  });
  const auto wrong = std::ranges::find_if_not(found, &Rows::empty);
  // A row's noise depends on its block, so all of that is given back.
  return wrong == found.end() ? Rows() : blocks[static_cast<std::size_t>(wrong - found.begin())];
}

BudgetUse Budget::spend(const Tensor& out, WorstElements& worst) {
  covered_ = sample_.random;
  if (derived_.screening.errors.empty()) {
    return spend(covered_, out.gather(covered_), worst);
  }
  const auto spend_with = [&](const Rows& more) {
    cover(more);
    covered_ = united(covered_, more);
    worst = {};
    return spend(covered_, out.gather(covered_), worst);
  };
  const BudgetUse use = spend_with(united(sample_.edges, suspect_rows(derived_.screening, out)));
  const Rows wrong = use.used() > 1 ? Rows() : rows_beyond_bounds(out);
  return wrong.empty() ? use : spend_with(wrong);
}

Array Budget::shares(Index row, const Array& values) const {
  const Layout format = layout(form_.dtype);
  const RowBudget* known = std::ranges::binary_search(covered_, row) ? &this->row(row) : nullptr;
  Array result(1, values.cols());
  for (Index col = 0; col < values.cols(); ++col) {
    const double expected = reference()(row, col);
    if (known != nullptr) {
      result[col] = known->share(static_cast<std::size_t>(col), values[col]);
    } else if (std::isfinite(values[col]) && std::isfinite(expected)) {
      const double noise = derived_.screening.row_noise[static_cast<std::size_t>(row)];
      result[col] = std::abs(values[col] - expected) / (32 * noise + 8 * ulp_at(format, expected));
    } else {
      result[col] = ulp_distance(format, values[col], round_to(format, expected));
    }
  }
  return result;
}

BudgetUse Budget::spend(const Rows& rows, const Array& values, WorstElements& worst) const {
  BudgetUse use;
  use.rows = std::ssize(rows);
  use.sampled_rows = std::ssize(sample_.random);
  Sample overall;
  for (Index i = 0; i < values.rows(); ++i) {
    const Index row = rows[static_cast<std::size_t>(i)];
    const RowBudget& budget = derived_.rows.at(row).budget;
    const std::span<const double> actual = values.row(i);
    for (std::size_t col = 0; col < actual.size(); ++col) {
      const double share = budget.share(col, actual[col]);
      use[Test::element] = std::max(use[Test::element], share);
      worst.offer(row * values.cols() + static_cast<Index>(col), share);
      const RowBudget::Kind kind = budget.elements()[col].kind;
      use.judged += kind == RowBudget::Kind::judged ? 1 : 0;
      use.undecidable += kind >= RowBudget::Kind::overflows ? 1 : 0;
    }
    const Sample sample = budget.sample(actual);
    const double rms = budget.limits().rms_share(sample);
    const double bias = budget.limits().bias_share(sample);
    if (std::max(rms, bias) > std::max(use[Test::row_rms], use[Test::row_bias])) {
      use.worst_row = row;
      use.worst_row_bias = budget.mean_error_in_ulp(actual);
    }
    use[Test::row_rms] = std::max(use[Test::row_rms], rms);
    use[Test::row_bias] = std::max(use[Test::row_bias], bias);
    if (std::ranges::binary_search(sample_.random, row)) {
      overall += sample;
    }
  }
  use[Test::rms] = derived_.overall.rms_share(overall);
  use[Test::bias] = derived_.overall.bias_share(overall);
  use.scale_error = derived_.signal == 0 ? 0 : overall.bias / derived_.signal;
  use.resolution =
      derived_.signal == 0 ? 0 : (derived_.overall.bias + derived_.overall.loss) / derived_.signal;
  return use;
}

bool Budget::passes_zeros() const {
  const Layout format = layout(form_.dtype);
  const auto is_substantial = [&](const RowBudget::Element& element) {
    return element.kind == RowBudget::Kind::judged && round_to(format, element.reference) != 0;
  };
  const bool has_result = std::ranges::any_of(sample_.random, [&](Index row) {
    return std::ranges::any_of(derived_.rows.at(row).budget.elements(), is_substantial);
  });
  WorstElements ignored;
  const Array zeros(std::ssize(sample_.random), form_.cols(), 0);
  return has_result && spend(sample_.random, zeros, ignored).used() <= 1;
}

}  // namespace ulpgate

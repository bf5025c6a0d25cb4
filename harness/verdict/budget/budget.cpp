#include "harness/verdict/budget/budget.h"

#include <algorithm>
#include <atomic>
#include <iterator>
#include <mutex>

#include "harness/verdict/budget/element_bounds.h"

namespace ulpgate {

Budget::Budget(const ReplaySource& source, const Path& cache)
    : source_(source), form_(source.form()), sample_(source.sample()) {
  if (std::optional<DerivedBudget> kept = cache.empty() ? std::nullopt : load_budget(cache)) {
    derived_ = std::move(*kept);
    return;
  }
  derive();
  if (!cache.empty()) {
    store_budget(cache, derived_);
  }
}

KnownBlock Budget::derive_block(const Rows& block, Spread* pooled) const {
  const Replays replays = source_.replays(block);
  RowSpreads spreads;
  KnownBlock known{block, RowBudgets(replays, form_.dtype, form_.rows(), spreads), replays.named};
  if (pooled != nullptr) {
    *pooled = spreads.pooled(Array(1, std::ssize(block), 1));
  }
  return known;
}

void Budget::derive() {
  source_.prepare();
  const std::vector<Rows> blocks = source_.blocks(sample_.random);
  std::vector<Spread> spreads(blocks.size());
  derived_.sample.resize(blocks.size());
  for_each_on(form_.backend, blocks.size(), [&](std::size_t number) {
    derived_.sample[number] = derive_block(blocks[number], &spreads[number]);
  });
  Spread total;
  for (const Spread& spread : spreads) {
    total += spread;
  }
  derived_.overall = limits_of(total);
  derived_.signal = total.signal;
  const bool has_result = std::ranges::any_of(derived_.sample, [](const KnownBlock& block) {
    return std::ranges::any_of(block.budgets.rows, &RowBudgets::Row::has_result);
  });
  derived_.is_below_noise = has_result && use_of(nullptr).used() <= 1;
}

std::vector<const KnownBlock*> Budget::covered_blocks() const {
  std::vector<const KnownBlock*> blocks;
  for (const std::vector<KnownBlock>* list : {&derived_.sample, &more_}) {
    for (const KnownBlock& block : *list) {
      blocks.push_back(&block);
    }
  }
  return blocks;
}

Rows Budget::covered_rows() const {
  Rows rows;
  for (const KnownBlock* block : covered_blocks()) {
    std::ranges::copy(block->rows, std::back_inserter(rows));
  }
  std::ranges::sort(rows);
  return rows;
}

Rows Budget::uncovered(const Rows& rows) const {
  Rows result;
  std::ranges::set_difference(rows, covered_rows(), std::back_inserter(result));
  return result;
}

void Budget::cover(const Rows& rows) {
  const std::vector<Rows> blocks = source_.blocks(uncovered(rows));
  const std::size_t first = more_.size();
  more_.resize(first + blocks.size());
  for_each_on(form_.backend, blocks.size(), [&](std::size_t number) {
    more_[first + number] = derive_block(blocks[number], nullptr);
  });
}

void Budget::cover_first_wrong(const Rows& open, const Tensor& out) {
  const BoundEstimates estimates(form_);
  std::vector<Rows> blocks = source_.blocks(uncovered(open));
  for_each_on(form_.backend, blocks.size(), [&](std::size_t number) {
    Rows& block = blocks[number];
    block = estimates.rows_left_open(block, source_.screen(block, /*is_quick=*/false),
                                     out.gather(block), 0);
  });
  Rows left;
  for (const Rows& block : blocks) {
    std::ranges::copy(block, std::back_inserter(left));
  }
  blocks = source_.blocks(left);
  // The first block that has one, whichever thread gets there first.
  std::mutex mutex;
  std::atomic<std::size_t> first = blocks.size();
  std::optional<KnownBlock> wrong;
  for_each_on(form_.backend, blocks.size(), [&](std::size_t number) {
    if (number > first) {
      return;
    }
    KnownBlock known = derive_block(blocks[number], nullptr);
    const std::vector<RowUse> uses = known.budgets.use(out.gather(known.rows));
    const std::scoped_lock lock(mutex);
    if (number < first && std::ranges::max(uses, {}, &RowUse::element).element > 1) {
      first = number;
      wrong = std::move(known);
    }
  });
  if (wrong) {
    more_.push_back(std::move(*wrong));
  }
}

const Array& Budget::expected_of(const KnownBlock& block) const {
  return form_.recipe ? block.recipes.at(*form_.recipe) : block.budgets.reference;
}

Spending Budget::spend(const Tensor& out, double allowed_ulp) {
  more_.clear();
  gross_.clear();
  Spending result{use_of(&out), {}};
  if (std::ssize(sample_.random) == form_.rows()) {
    for (const KnownBlock& block : derived_.sample) {
      result.comparison += compare_block(form_.dtype, block.rows, out.gather(block.rows),
                                         expected_of(block), block.budgets.reference, allowed_ulp);
    }
    return result;
  }
  source_.prepare();
  Screened screened =
      screen_output(source_, out, allowed_ulp, !sample_.is_final && result.use.used() <= 1);
  result.comparison = screened.comparison;
  gross_ = std::move(screened.gross);
  if (sample_.is_final) {
    return result;
  }
  Rows suspects;
  std::ranges::set_union(sample_.edges, screened.suspects, std::back_inserter(suspects));
  cover(suspects);
  result.use = use_of(&out);
  if (const std::size_t before = more_.size(); result.use.used() <= 1) {
    cover_first_wrong(screened.open, out);
    result.use = more_.size() == before ? result.use : use_of(&out);
  }
  return result;
}

BudgetUse Budget::use_of(const Tensor* out) const {
  BudgetUse use;
  use.sampled_rows = std::ssize(sample_.random);
  Sample overall;
  RowBudgets worst;
  for (std::size_t number = 0; const KnownBlock* block : covered_blocks()) {
    const bool is_sampled = number++ < derived_.sample.size();
    const std::vector<RowUse> uses =
        block->budgets.use(out == nullptr ? Array(0) : out->gather(block->rows));
    for (std::size_t i = 0; i < uses.size(); ++i) {
      const RowBudgets::Row& row = block->budgets.rows[i];
      use.rows += 1;
      use.judged += static_cast<Index>(row.limits.count);
      use.undecidable += row.undecidable;
      const double rms = row.limits.rms_share(uses[i].sample);
      const double bias = row.limits.bias_share(uses[i].sample);
      if (std::max(rms, bias) > std::max(use[Test::row_rms], use[Test::row_bias])) {
        use.worst_row = block->rows[i];
        worst = block->budgets.row(static_cast<Index>(i));
      }
      use[Test::element] = std::max(use[Test::element], uses[i].element);
      use[Test::row_rms] = std::max(use[Test::row_rms], rms);
      use[Test::row_bias] = std::max(use[Test::row_bias], bias);
      overall += is_sampled ? uses[i].sample : Sample();
    }
  }
  if (out != nullptr && !worst.rows.empty()) {
    use.worst_row_bias = worst.mean_error_in_ulp(out->slice(use.worst_row, 1));
  }
  use[Test::rms] = derived_.overall.rms_share(overall);
  use[Test::bias] = derived_.overall.bias_share(overall);
  use.scale_error = derived_.signal == 0 ? 0 : overall.bias / derived_.signal;
  use.resolution =
      derived_.signal == 0 ? 0 : (derived_.overall.bias + derived_.overall.loss) / derived_.signal;
  return use;
}

std::pair<const KnownBlock*, Index> Budget::find(Index row) const {
  for (const KnownBlock* block : covered_blocks()) {
    if (const auto found = std::ranges::lower_bound(block->rows, row);
        found != block->rows.end() && *found == row) {
      return {block, found - block->rows.begin()};
    }
  }
  return {};
}

RowBudgets Budget::row(Index row) const {
  const auto [block, place] = find(row);
  if (block == nullptr) {
    throw std::logic_error("a row has no budget");
  }
  return block->budgets.row(place);
}

Array Budget::expected_row(Index row) const {
  const auto [block, place] = find(row);
  return block == nullptr ? source_.screen({row}, /*is_quick=*/true).expected
                          : row_range(expected_of(*block), place, 1);
}

WorstElements Budget::worst_elements(const Tensor& out) const {
  WorstElements worst;
  for (const KnownBlock* block : covered_blocks()) {
    offer_each(block->rows, block->budgets.shares(out.gather(block->rows)), 0, worst);
  }
  return worst;
}

void Budget::visit_wrong_rows(const Tensor& out, const RowVisitor& visit) const {
  for (const KnownBlock* block : covered_blocks()) {
    const Array values = out.gather(block->rows);
    const Array shares = block->budgets.shares(values);
    for (Index place = 0; place < values.rows(); ++place) {
      visit(block->rows[static_cast<std::size_t>(place)], values.row(place),
            block->budgets.reference.row(place), shares.row(place));
    }
  }
  const Rows covered = covered_rows();
  std::mutex mutex;
  for_each_on(form_.backend, gross_.size(), [&](std::size_t number) {
    const Rows& block = gross_[number];
    const Screening screening = source_.screen(block, /*is_quick=*/false);
    const Array values = out.gather(block);
    const Array shares = generous_shares(form_.dtype, screening, values);
    const std::scoped_lock lock(mutex);
    for (Index place = 0; const Index row : block) {
      if (!std::ranges::binary_search(covered, row)) {
        visit(row, values.row(place), screening.reference.row(place), shares.row(place));
      }
      ++place;
    }
  });
}

}  // namespace ulpgate

#include "harness/verdict/budget.h"

#include <algorithm>
#include <iterator>

#include "harness/base/parallel.h"

namespace ulpgate {
namespace {

Rows united(const Rows& a, const Rows& b) {
  Rows result;
  std::ranges::set_union(a, b, std::back_inserter(result));
  return result;
}

}  // namespace

Budget::Budget(const Slicer& slicer, Points allowed)
    : slicer_(slicer), allowed_(std::move(allowed)), sample_(sample_rows(slicer)) {
  const Spread spread = cover(sample_.random);
  overall_ = limits_of(spread, 1);
  signal_ = spread.signal;
  if (std::ssize(sample_.random) < slicer.rows()) {
    screening_ = screen(slicer, allowed_);
    return;
  }
  screening_.reference = Array(slicer.rows(), slicer.cols());
  for (const auto& [row, known] : rows_) {
    std::ranges::transform(known.budget.elements(), screening_.reference.row(row).begin(),
                           &RowBudget::Element::reference);
  }
}

Spread Budget::cover(const Rows& rows) {
  Rows missing;
  std::ranges::copy_if(rows, std::back_inserter(missing),
                       [this](Index row) { return rows_.try_emplace(row).second; });
  const std::vector<Rows> blocks = slicer_.blocks(missing);
  std::vector<Spread> spreads(blocks.size());
  parallel_for(blocks.size(), [&](std::size_t number) {
    const Rows& block = blocks[number];
    const Replays replays = replay(*slicer_.problem().op, slicer_, block, allowed_);
    for (std::size_t i = 0; i < block.size(); ++i) {
      const auto place = static_cast<Index>(i);
      rows_.at(block[i]) = {
          RowBudget(replays, place, slicer_.problem().dtype, slicer_.rows(), spreads[number]),
          replays.named, place};
    }
  });
  Spread total;
  for (const Spread& spread : spreads) {
    total += spread;
  }
  return total;
}

std::span<const double> Budget::recipe_row(std::size_t recipe, Index row) const {
  const KnownRow& known = rows_.at(row);
  return known.recipes.at(recipe).row(known.place);
}

BudgetUse Budget::spend(const Tensor& out, WorstElements& worst) {
  covered_ = sample_.random;
  if (!screening_.row_noise.empty()) {
    const Rows others = united(sample_.edges, suspect_rows(screening_, out));
    cover(others);
    covered_ = united(covered_, others);
  }
  return spend(covered_, out.gather(covered_), worst);
}

Array Budget::shares(Index row, const Array& values) const {
  const Layout format = layout(slicer_.problem().dtype);
  const RowBudget* known = std::ranges::binary_search(covered_, row) ? &this->row(row) : nullptr;
  Array result(1, values.cols());
  for (Index col = 0; col < values.cols(); ++col) {
    const double expected = reference()(row, col);
    if (known != nullptr) {
      result[col] = known->share(static_cast<std::size_t>(col), values[col]);
    } else if (std::isfinite(values[col]) && std::isfinite(expected)) {
      const double noise = screening_.row_noise[static_cast<std::size_t>(row)];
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
    const RowBudget& budget = rows_.at(row).budget;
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
    }
    use[Test::row_rms] = std::max(use[Test::row_rms], rms);
    use[Test::row_bias] = std::max(use[Test::row_bias], bias);
    if (std::ranges::binary_search(sample_.random, row)) {
      overall += sample;
    }
  }
  use[Test::rms] = overall_.rms_share(overall);
  use[Test::bias] = overall_.bias_share(overall);
  use.scale_error = signal_ == 0 ? 0 : overall.bias / signal_;
  use.resolution = signal_ == 0 ? 0 : overall_.bias / signal_;
  return use;
}

bool Budget::is_drowned() const {
  const Layout format = layout(slicer_.problem().dtype);
  const auto is_substantial = [&](const RowBudget::Element& element) {
    return element.kind == RowBudget::Kind::judged && round_to(format, element.reference) != 0;
  };
  const bool has_result = std::ranges::any_of(sample_.random, [&](Index row) {
    return std::ranges::any_of(rows_.at(row).budget.elements(), is_substantial);
  });
  WorstElements ignored;
  const Array zeros(std::ssize(sample_.random), slicer_.cols(), 0);
  return has_result && spend(sample_.random, zeros, ignored).used() <= 1;
}

}  // namespace ulpgate

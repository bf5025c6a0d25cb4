#include "harness/verdict/budget/formula_source.h"

#include <algorithm>

namespace ulpgate {

FormulaSource::FormulaSource(const Slicer& slicer, Points allowed, const Recipe* recipe,
                             std::shared_ptr<SharedStatistics> statistics)
    : slicer_(slicer),
      allowed_(std::move(allowed)),
      plan_(slicer.problem(), allowed_),
      statistics_(statistics ? std::move(statistics) : std::make_shared<SharedStatistics>()) {
  constexpr Index max_noisy = 12;
  const Op& op = *slicer.problem().op;
  if (recipe != nullptr) {
    recipe_ = recipe - op.recipes.data();
  }
  if (op.recipes_fix_bits) {
    std::ranges::copy_if(plan_.permitted, std::back_inserter(further_),
                         [](const Replay& each) { return !each.roundings.points.empty(); });
  }
  further_.insert(further_.end(), plan_.noisy.begin() + 1, plan_.noisy.begin() + 1 + max_noisy);
}

OutputForm FormulaSource::form() const {
  const Problem& problem = slicer_.problem();
  std::vector<std::string> dimensions = problem.op->output_dimensions;
  dimensions.resize(std::max<std::size_t>(dimensions.size(), 2), dimensions.front());
  return {problem.dtype, matrix_shape_of(*problem.op, problem.sizes), dimensions, slicer_.backend(), recipe_};
}

bool FormulaSource::takes_statistics() const {
  const std::optional<Statistics>& statistics = slicer_.problem().op->statistics;
  return slicer_.summed() != nullptr && statistics && statistics->formula;
}

void FormulaSource::prepare() const {
  if (takes_statistics()) {
    statistics_->prepare(slicer_, plan_.all);
  }
}

const RowStatistics& FormulaSource::statistics_for(const Rows& block) const {
  static const RowStatistics none;
  return takes_statistics() ? statistics_->of_group(block.front() / slicer_.group_rows()) : none;
}

Screening FormulaSource::screen(const Rows& block) const {
  const Op& op = *slicer_.problem().op;
  const RowStatistics* statistics = &statistics_for(block);
  const auto run = std::make_shared<BlockRun>(
      op.formula, slice_for(op, slicer_, block, 0, *statistics, /*is_trimmed=*/true), Care::rough, block.front());
  const auto result_of = [run, statistics](const Replay& replay) {
    return run->replay(replay, "row_statistics", statistics->of(replay));
  };
  const auto further = [this, result_of](std::size_t number) -> Screening::Further {
    if (number >= further_.size()) {
      return {};
    }
    return {result_of(further_[number]), further_[number].kind == ReplayKind::noisy};
  };
  const std::optional<Replay> recipe = recipe_ ? plan_.named.at(*recipe_) : std::nullopt;
  return {run->reference(), recipe ? result_of(*recipe) : run->reference(), result_of(plan_.noisy.front()), further};
}

}  // namespace ulpgate

#include "harness/verdict/budget/formula_source.h"

#include <algorithm>

namespace ulpgate {
namespace {

std::string owner_of_statistics(const Op& output) {
  return output.output_role == Role::per_group ? "" : output.output;
}

}  // namespace

FormulaSource::FormulaSource(const Slicer& slicer, Points allowed, const Recipe* recipe,
                             std::shared_ptr<SharedWork> shared)
    : slicer_(slicer),
      allowed_(std::move(allowed)),
      plan_(slicer.problem(), allowed_),
      shared_(shared ? std::move(shared) : std::make_shared<SharedWork>()),
      is_joint_(JointRuns::suit(slicer)) {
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

OutputForm form_of(const Slicer& slicer) {
  const Problem& problem = slicer.problem();
  const Shape shape = matrix_shape_of(*problem.op, problem.sizes);
  std::vector<std::string> dimensions = problem.op->output_dimensions;
  dimensions.resize(shape.size(), dimensions.empty() ? "" : dimensions.front());
  return {problem.dtype, shape, dimensions, slicer.backend()};
}

OutputForm FormulaSource::form() const {
  OutputForm form = form_of(slicer_);
  form.recipe = recipe_;
  return form;
}

bool FormulaSource::takes_statistics() const {
  const std::optional<Statistics>& statistics = slicer_.problem().op->statistics;
  return slicer_.summed() != nullptr && statistics && statistics->formula;
}

void FormulaSource::prepare() const {
  if (is_joint_) {
    shared_->joint.prepare(slicer_, plan_.all);
  } else if (takes_statistics()) {
    shared_->statistics[owner_of_statistics(*slicer_.problem().op)].prepare(slicer_, plan_.all);
  }
}

const RowStatistics& FormulaSource::statistics_for(const Rows& block) const {
  static const RowStatistics none;
  return takes_statistics() ? shared_->statistics.at(owner_of_statistics(*slicer_.problem().op))
                                  .of_group(slicer_.group_of(block))
                            : none;
}

Replays FormulaSource::replays(const Rows& block) const {
  if (!is_joint_) {
    return replay(*slicer_.problem().op, slicer_, block, plan_, &statistics_for(block));
  }
  return plan_.collect(shared_->joint.rows(slicer_, block, {}), [&](const Replay& each) {
    return shared_->joint.rows(slicer_, block, each);
  });
}

Screening FormulaSource::screening_of(const Array& reference, std::size_t most,
                                      const std::function<Array(const Replay&)>& result_of) const {
  const auto further = [this, most, result_of](std::size_t number) -> Screening::Further {
    if (number >= std::min(most, further_.size())) {
      return {};
    }
    return {result_of(further_[number]), further_[number].kind == ReplayKind::noisy};
  };
  const std::optional<Replay> recipe = recipe_ ? plan_.named.at(*recipe_) : std::nullopt;
  return {reference, recipe ? result_of(*recipe) : reference, result_of(plan_.noisy.front()),
          further};
}

Screening FormulaSource::screen(const Rows& block, bool is_quick) const {
  constexpr std::size_t max_quick = 5;
  if (is_joint_) {
    return screening_of(
        shared_->joint.rows(slicer_, block, {}), further_.size(),
        [this, block](const Replay& each) { return shared_->joint.rows(slicer_, block, each); });
  }
  const Op& op = *slicer_.problem().op;
  const RowStatistics* statistics = &statistics_for(block);
  const Slice slice = slice_for(op, slicer_, block, 0, *statistics, /*is_trimmed=*/true);
  // Roundings to 16 bits nearly always dwarf the errors of fp32, which are costly to size.
  const Points& rounded = plan_.noisy.front().roundings.points;
  const auto is_rounded = [&](const std::string& point) { return rounded.contains(point); };
  const bool has_rounded_sums =
      is_rounded(std::string(short_accumulator_point)) || is_rounded(partial_sums_point);
  std::shared_ptr<BlockRun> run;
  if (is_quick && !rounded.empty() && !has_rounded_sums &&
      storage_format(slicer_.problem()) != Format::fp32) {
    run = std::make_shared<BlockRun>(op.formula, slice, Care::none, block.front());
  }
  is_quick = run && std::ranges::any_of(run->points(), is_rounded);
  if (!is_quick) {
    run = std::make_shared<BlockRun>(op.formula, slice, Care::rough, block.front());
  }
  return screening_of(run->reference(), is_quick ? max_quick : further_.size(),
                      [run, statistics](const Replay& each) {
                        return run->replay(each, "row_statistics", statistics->of(each));
                      });
}

}  // namespace ulpgate

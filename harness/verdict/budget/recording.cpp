#include "harness/verdict/budget/recording.h"

#include <algorithm>
#include <stdexcept>

#include "harness/verdict/rules/assessment.h"

namespace ulpgate {
namespace {

Array whole(const OutputForm& form, std::span<const double> values) {
  Array result(form.rows(), form.cols());
  if (std::ssize(values) != result.size()) {
    throw std::logic_error("a replay is not of the reference's size");
  }
  std::ranges::copy(values, result.data());
  return result;
}

}  // namespace

Recording::Recording(Format dtype, Shape shape, std::span<const double> reference)
    : form_{dtype, shape.empty() ? Shape{1} : std::move(shape), {}},
      reference_(whole(form_, reference)) {
  require_blas();
  for (std::size_t axis = 0; axis < form_.shape.size(); ++axis) {
    form_.dimensions.push_back("axis " + std::to_string(axis));
  }
}

void Recording::add(ReplayKind kind, std::span<const double> values) {
  const Array result = whole(form_, values);
  if (kind == ReplayKind::permitted) {
    permitted_.push_back(result);
    return;
  }
  Errors& errors = (kind == ReplayKind::noisy ? noisy_ : drifted_).emplace_back(values.size());
  std::ranges::transform(
      values, std::span(reference_.data(), values.size()), errors.begin(),
      [](double value, double exact) { return static_cast<float>(value - exact); });
}

Judgement Recording::judge(const Tensor& out, std::optional<double> ulp, bool was_filled) {
  if (noisy_.size() != noise_replays || out.format() != form_.dtype ||
      out.size() != reference_.size()) {
    throw std::logic_error("a recording is incomplete, or is not of this output");
  }
  Budget& budget = budget_ ? *budget_ : budget_.emplace(*this);
  const Tensor shaped = out.reshaped(form_.shape);
  Assessment assessment(budget, reference_, shaped, ulp);
  assessment.conclude(budget, reference_, shaped, was_filled);
  return assessment.judgement;
}

RowSample Recording::sample() const {
  const Shape& shape = form_.shape;
  return sample_rows(form_.rows(), form_.cols(), shape.size() < 2 ? 1 : shape[shape.size() - 2]);
}

std::vector<Rows> Recording::blocks(const Rows& rows) const {
  const Index most = std::max<Index>((1 << 13) / form_.cols(), 1);
  std::vector<Rows> result;
  for (const Index row : rows) {
    if (result.empty() || std::ssize(result.back()) == most) {
      result.emplace_back();
    }
    result.back().push_back(row);
  }
  return result;
}

Array Recording::gather(const Errors& errors, const Rows& block) const {
  Array result = rows_at(reference_, block);
  for (Index i = 0; i < result.rows(); ++i) {
    const float* row = errors.data() + block[static_cast<std::size_t>(i)] * result.cols();
    for (Index col = 0; col < result.cols(); ++col) {
      result(i, col) += row[col];
    }
  }
  return result;
}

Replays Recording::replays(const Rows& block) const {
  Replays result;
  result.reference = rows_at(reference_, block);
  for (const Errors& errors : noisy_) {
    result.noisy.push_back(gather(errors, block));
  }
  for (const Errors& errors : drifted_) {
    result.drifted.push_back(gather(errors, block));
  }
  for (const Array& values : permitted_) {
    result.permitted.push_back(rows_at(values, block));
  }
  return result;
}

void Recording::replay_until(const Rows& block, const ReplayVisitor& is_enough) const {
  for (const Array& values : permitted_) {
    if (is_enough(rows_at(values, block), false)) {
      return;
    }
  }
  for (const Errors& errors : std::span(noisy_).subspan(1)) {
    if (is_enough(gather(errors, block), true)) {
      return;
    }
  }
}

Screening Recording::screening() const {
  Screening result(reference_.rows(), reference_.cols());
  result.reference = reference_;
  for (Index row = 0; row < reference_.rows(); ++row) {
    result.set_noise(row, gather(noisy_.front(), {row}).row(0), reference_.row(row),
                     layout(form_.dtype));
  }
  return result;
}

}  // namespace ulpgate

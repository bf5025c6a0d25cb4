#include "harness/verdict/budget/recording.h"

#include <algorithm>
#include <stdexcept>

#include "harness/verdict/rules/assessment.h"

namespace ulpgate {
namespace {

Array array_of(Index rows, Index cols, std::span<const double> values) {
  Array result(rows, cols);
  if (std::ssize(values) != result.size()) {
    throw std::logic_error("a replay is not of the reference's size");
  }
  std::ranges::copy(values, result.data());
  return result;
}

}  // namespace

Recording::Recording(Format dtype, Shape shape, std::span<const double> reference, bool saturates,
                     Path cache)
    : form_{dtype, shape.empty() ? Shape{1} : std::move(shape), {}},
      reference_(array_of(form_.rows(), form_.cols(), reference)),
      saturates_(saturates),
      cache_(std::move(cache)) {
  require_blas();
  for (std::size_t axis = 0; axis < form_.shape.size(); ++axis) {
    form_.dimensions.push_back("axis " + std::to_string(axis));
  }
  // The budget of a sample goes back to the replays for the rows that an output makes suspect.
  if (std::ssize(sample().random) < form_.rows()) {
    cache_.clear();
  }
  if (!cache_.empty() && load_budget(cache_)) {
    budget_.emplace(*this, cache_);
  }
}

void Recording::narrow_to(Rows rows, std::vector<double> row_noise) {
  narrowed_ = std::move(rows);
  row_noise_ = std::move(row_noise);
}

void Recording::add(ReplayKind kind, std::span<const double> values) {
  const Array exact = narrowed_.empty() ? reference_ : rows_at(reference_, narrowed_);
  const Array result = array_of(exact.rows(), exact.cols(), values);
  if (kind == ReplayKind::permitted) {
    permitted_.push_back(result);
    return;
  }
  std::vector<Errors>& others = kind == ReplayKind::lossy ? lossy_ : drifted_;
  Errors& errors = (kind == ReplayKind::noisy ? noisy_ : others).emplace_back(values.size());
  std::ranges::transform(
      values, std::span(exact.data(), values.size()), errors.begin(),
      [](double value, double right) { return static_cast<float>(value - right); });
}

Judgement Recording::judge(const Tensor& out, std::optional<double> ulp, bool was_filled) {
  if (out.format() != form_.dtype || out.size() != reference_.size()) {
    throw std::logic_error("a recording is not of this output");
  }
  Budget& budget = budget_ ? *budget_ : budget_.emplace(*this, cache_);
  const Tensor shaped = out.reshaped(form_.shape);
  Assessment assessment(budget, shaped, ulp);
  assessment.conclude(budget, shaped, was_filled);
  return assessment.judgement;
}

RowSample Recording::sample() const {
  if (!narrowed_.empty()) {
    return {narrowed_, {}, /*is_final=*/true};
  }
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

Rows Recording::places_of(const Rows& block) const {
  Rows places = block;
  for (Index& row : narrowed_.empty() ? std::span<Index>() : places) {
    row = std::ranges::lower_bound(narrowed_, row) - narrowed_.begin();
  }
  return places;
}

Array Recording::gather(const Errors& errors, const Rows& block) const {
  Array result = rows_at(reference_, block);
  for (Index i = 0; const Index place : places_of(block)) {
    const float* row = errors.data() + place * result.cols();
    for (Index col = 0; col < result.cols(); ++col) {
      result(i, col) += row[col];
    }
    ++i;
  }
  return result;
}

Replays Recording::replays(const Rows& block) const {
  if (noisy_.size() != noise_replays) {
    throw std::logic_error("a recording is incomplete");
  }
  Replays result;
  result.reference = rows_at(reference_, block);
  result.saturates = saturates_;
  for (const Errors& errors : noisy_) {
    result.noisy.push_back(gather(errors, block));
  }
  for (const Errors& errors : drifted_) {
    result.drifted.push_back(gather(errors, block));
  }
  for (const Errors& errors : lossy_) {
    result.lossy = gather(errors, block);
  }
  for (const Array& values : permitted_) {
    result.permitted.push_back(rows_at(values, places_of(block)));
  }
  return result;
}

Screening Recording::screen(const Rows& block, bool /*is_quick*/) const {
  const Array reference = rows_at(reference_, block);
  if (!narrowed_.empty()) {
    Array noise(reference.rows(), 1);
    std::ranges::transform(block, noise.data(),
                           [&](Index row) { return row_noise_.at(static_cast<std::size_t>(row)); });
    return {reference, reference, reference + noise};
  }
  const auto further = [this, block](std::size_t number) -> Screening::Further {
    if (number < permitted_.size()) {
      return {rows_at(permitted_[number], block), false};
    }
    const std::size_t place = number - permitted_.size() + 1;
    return {place < noisy_.size() ? gather(noisy_[place], block) : Array()};
  };
  return {reference, reference, gather(noisy_.front(), block), further};
}

}  // namespace ulpgate

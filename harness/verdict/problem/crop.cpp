#include "harness/verdict/problem/crop.h"

#include <algorithm>

#include "harness/verdict/problem/matrices.h"

namespace ulpgate {
namespace {

/// Of the sequences that `sizes` keeps. If those are fewer, it gets their total.
Tensor cropped_ends(const Problem& problem, const RowAxis& axis, Sizes& sizes, bool keeps_last) {
  const std::vector<Index> all = starts_of(problem, axis);
  const auto count = static_cast<std::size_t>(sizes.at(axis.sequences));
  const std::span starts =
      keeps_last ? std::span(all).last(count + 1) : std::span(all).first(count + 1);
  Index total = starts.back() - starts.front();
  if (sizes.contains(axis.dimension)) {
    total = sizes[axis.dimension] =
        starts.size() < all.size() ? total : std::min(total, sizes.at(axis.dimension));
  }
  const Tensor& old = problem.inputs.at(axis.ends);
  std::vector<double> ends;
  for (const Index start : starts.subspan(all.size() - static_cast<std::size_t>(old.size()))) {
    ends.push_back(static_cast<double>(std::min(start - starts.front(), total)));
  }
  Tensor result(old.format(), {std::ssize(ends)});
  result.write(0, ends);
  return result;
}

}  // namespace

Tensor cropped(const Tensor& tensor, const Shape& shape, bool keeps_last) {
  if (shape == tensor.shape()) {
    return tensor;
  }
  const Tensor result(tensor.format(), shape);
  const auto width = static_cast<Index>(bytes_of(tensor.format()));
  for (Index first = 0; first < result.size(); first += result.cols()) {
    const Shape place = result.coordinates(first);
    Index source = 0;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      const Index whole = tensor.shape()[axis];
      source = source * whole + place[axis] + (keeps_last ? whole - shape[axis] : 0);
    }
    std::copy_n(tensor.bytes().begin() + source * width, result.cols() * width,
                result.bytes().begin() + first * width);
  }
  return result;
}

std::optional<Problem> cropped(Problem problem, const Sizes& sizes, bool keeps_last) {
  const Op& op = *problem.op;
  Sizes smaller = with_derived(op, sizes, problem.attributes);
  const auto is_invalid = [&](const auto& each) {
    return each.second < 1 || each.second > problem.sizes.at(each.first);
  };
  if (std::ranges::any_of(smaller, is_invalid) ||
      (keeps_last && used_sizes(problem) != problem.sizes)) {
    return std::nullopt;
  }
  for (const RowAxis& axis : op.row_axes) {
    if (!axis.ends.empty()) {
      problem.inputs[axis.ends] = cropped_ends(problem, axis, smaller, keeps_last);
    }
  }
  if (std::ranges::any_of(smaller, is_invalid)) {
    return std::nullopt;
  }
  problem.sizes = smaller;
  for (const Input& input : op.inputs) {
    Tensor& tensor = problem.inputs.at(input.name);
    tensor = cropped(tensor, shape_of(input.dimensions, smaller), keeps_last);
  }
  return find_bad_index(problem).empty() ? std::optional(std::move(problem)) : std::nullopt;
}

Sizes used_sizes(const Problem& problem) {
  Sizes sizes = problem.sizes;
  for (const RowAxis& axis : problem.op->row_axes) {
    if (!axis.ends.empty() && sizes.contains(axis.dimension)) {
      sizes[axis.dimension] = starts_of(problem, axis).back();
    }
  }
  return sizes;
}

Sizes one_of_batch(const Op& op, Sizes sizes) {
  const std::vector<std::string>& all = op.output_dimensions;
  const std::size_t kept = all.empty() || op.gives_column() ? 0 : 1;
  std::vector<std::string> of_rows;
  for (std::size_t axis = 0; axis + kept < all.size(); ++axis) {
    if (axis + 1 == all.size() || all[axis] != all.back()) {
      of_rows.push_back(all[axis]);
    }
  }
  for (const std::string& dimension : op.size_rule.batch.value_or(of_rows)) {
    sizes[dimension] = 1;
  }
  if (sizes.size() >= dimensions_of(op).size() && op.size_rule.settle != nullptr) {
    op.size_rule.settle(sizes);
  }
  return sizes;
}

}  // namespace ulpgate

#include "harness/verdict/problem/matrices.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <ranges>

namespace ulpgate {
namespace {

Array indices_in(const Problem& problem, const std::string& name) {
  const Tensor& tensor = problem.inputs.at(name);
  return tensor.slice(0, tensor.rows()).on_host();
}

std::string find_bad_page(const Problem& problem, const RowAxis& axis) {
  const Array lengths = indices_in(problem, axis.lengths);
  const Array table = indices_in(problem, axis.table);
  const auto page_size = static_cast<double>(problem.sizes.at(axis.dimension));
  const Index pages = problem.sizes.at("pages");
  const double capacity = static_cast<double>(table.cols()) * page_size;
  for (Index i = 0; i < lengths.size(); ++i) {
    if (lengths[i] < 0 || lengths[i] > capacity) {
      return fmt::format("{}[{}] is {}, and its pages hold {}", axis.lengths, i, lengths[i],
                         capacity);
    }
    for (Index j = 0; static_cast<double>(j) * page_size < lengths[i]; ++j) {
      if (table(i, j) < 0 || table(i, j) >= static_cast<double>(pages)) {
        return fmt::format("{}[{}, {}] is {}, and there are {} pages", axis.table, i, j,
                           table(i, j), pages);
      }
    }
  }
  return "";
}

}  // namespace

std::vector<Index> starts_of(const Problem& problem, const RowAxis& axis) {
  const Array given = indices_in(problem, axis.table.empty() ? axis.ends : axis.lengths);
  std::vector<Index> starts(given.size() > problem.sizes.at(axis.sequences) ? 0 : 1);
  for (const double value : given.row(0)) {
    starts.push_back(static_cast<Index>(value) + (axis.table.empty() ? 0 : starts.back()));
  }
  return starts;
}

std::string find_bad_sequence(const Problem& problem, const RowAxis& axis) {
  if (axis.ends.empty()) {
    return axis.table.empty() ? "" : find_bad_page(problem, axis);
  }
  const std::vector<Index> starts = starts_of(problem, axis);
  if (starts.front() != 0 || !std::ranges::is_sorted(starts)) {
    return axis.ends + " must rise from 0: it holds running totals, and not lengths";
  }
  if (const auto size = problem.sizes.find(axis.dimension);
      size != problem.sizes.end() && (starts.back() == 0 || starts.back() > size->second)) {
    return fmt::format("{} ends at {}, and there are {} {}", axis.ends, starts.back(), size->second,
                       axis.dimension);
  }
  return "";
}

Matrices::Matrices(const Problem& problem, std::span<const std::string> dimensions,
                   const Shape& shape) {
  const Op& op = *problem.op;
  std::span<const std::string> frame = op.inputs.front().dimensions;
  frame = frame.first(frame.size() - 1);
  if (std::ranges::any_of(dimensions, [&](const auto& name) {
        return name != "1" && std::ranges::count(frame, name) == 0;
      })) {
    frame = dimensions;
  }
  for (const RowAxis& each : op.row_axes) {
    axis_ = std::ranges::count(frame, each.dimension) > 0 ? &each : axis_;
  }
  std::map<std::string, Index> strides;
  Index rows = 1;
  for (std::size_t place = dimensions.size(); place-- > 0; rows *= shape[place]) {
    strides[dimensions[place]] = shape[place] == 1 ? 0 : rows;
  }
  const bool is_paged = axis_ != nullptr && !axis_->table.empty();
  for (const std::string& name : frame.subspan(is_paged ? 1 : 0)) {
    const Step step = {problem.sizes.at(name), strides[name]};
    if (name == (axis_ == nullptr ? frame.back() : axis_->dimension)) {
      along_ = step;
    } else {
      outer_.push_back(step);
      per_sequence_ *= step.size;
    }
  }
  longest_ = along_.size;
  are_stacked_ = axis_ == nullptr && rows == per_sequence_ * longest_;
  if (axis_ != nullptr && !axis_->sequences.empty()) {
    starts_ = starts_of(problem, *axis_);
    table_ = is_paged ? indices_in(problem, axis_->table) : Array();
    longest_ = std::transform_reduce(starts_.begin() + 1, starts_.end(), starts_.begin(), Index{1},
                                     std::ranges::max, std::minus());
  }
}

Index Matrices::length(Index matrix) const {
  const auto sequence = static_cast<std::size_t>(matrix / per_sequence_);
  return starts_.empty() ? longest_ : starts_[sequence + 1] - starts_[sequence];
}

Rows Matrices::rows_at(Index matrix, Rows positions) const {
  Index first = 0;
  for (const Step& step : std::views::reverse(outer_)) {
    first += matrix % step.size * step.stride;
    matrix /= step.size;
  }
  const Index sequence = matrix;
  for (Index& place : positions) {
    if (table_.size() > 0) {
      const auto page = static_cast<Index>(table_(sequence, place / along_.size));
      place = first + (page * along_.size + place % along_.size) * per_sequence_;
    } else {
      place =
          first + (place + (starts_.empty() ? 0 : starts_[static_cast<std::size_t>(sequence)])) *
                      along_.stride;
    }
  }
  return positions;
}

Rows Matrices::rows_of(Index first, Index count) const {
  Rows rows;
  for (Index matrix = first; matrix < first + count; ++matrix) {
    Rows positions(static_cast<std::size_t>(length(matrix)));
    std::iota(positions.begin(), positions.end(), 0);
    std::ranges::copy(rows_at(matrix, std::move(positions)), std::back_inserter(rows));
  }
  return rows;
}

std::pair<Index, Index> Matrices::place_of(Index row) const {
  if (are_stacked_) {
    return {row / longest_, row % longest_};
  }
  const auto coordinate = [row](const Step& step) {
    return step.stride == 0 ? 0 : row / step.stride % step.size;
  };
  Index position = coordinate(along_);
  Index matrix = 0;
  if (!starts_.empty()) {
    const auto start = std::ranges::upper_bound(starts_, position) - 1;
    matrix = start - starts_.begin();
    position -= *start;
  }
  for (const Step& step : outer_) {
    matrix = matrix * step.size + coordinate(step);
  }
  return {matrix, position};
}

Matrices matrices_of(const Problem& problem, const Input& input) {
  const std::span dimensions = input.dimensions;
  const bool is_column = problem.op->is_column(input.dimensions, input.role);
  return {problem, dimensions.first(dimensions.size() - (is_column ? 0 : 1)),
          shape_of(input.dimensions, problem.sizes)};
}

}  // namespace ulpgate

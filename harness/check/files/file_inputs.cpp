#include "harness/check/files/file_inputs.h"

#include <fmt/format.h>

#include <algorithm>

#include "harness/base/text.h"
#include "harness/verdict/problem/problem.h"
#include "harness/verdict/rules/compare.h"

namespace ulpgate {
namespace {

/// `shape` with its leading dimensions multiplied together, until `rank` are left.
Shape folded(Shape shape, std::size_t rank) {
  while (shape.size() > rank) {
    shape[1] *= shape[0];
    shape.erase(shape.begin());
  }
  return shape;
}

/// The values of any view, as the input holds them.
Tensor copied(const TensorFile& file, const Input& input, const StoredTensor& view) {
  if (input.holds < Holds::indices) {
    return TensorFile{file.path, {{input.name, view}}, {}}.at(input.name);
  }
  const bool is_mask = input.holds == Holds::flags;
  if (view.dtype.kind == Dtype::Kind::floating) {
    throw error_in(file,
                   fmt::format("tensor '{}' is {}; it must hold {}", input.name, view.dtype.name,
                               is_mask ? "booleans, of which true means attend" : "integers"));
  }
  Tensor result(format_of(input.holds, {}), view.shape);
  for (Index i = 0; i < result.size(); ++i) {
    const auto value = static_cast<double>(value_at(view, i));
    const double kept =
        is_mask ? static_cast<double>(value != 0) : std::clamp(value, -0x1p62, 0x1p62);
    result.write(i, {&kept, 1});
  }
  return result;
}

/// As NumPy would, or nothing. A vector may also be a row or a column.
std::optional<StoredTensor> broadcast(StoredTensor view, const Shape& shape) {
  if (view.strides.empty()) {
    view.strides.assign(view.shape.size(), 1);
    for (std::size_t axis = view.shape.size(); axis-- > 1;) {
      view.strides[axis - 1] = view.strides[axis] * view.shape[axis];
    }
  }
  if (shape.size() == 1 && view.size() == shape[0]) {
    return view;
  }
  Shape strides(shape.size(), 0);
  for (std::size_t back = 1; back <= view.shape.size(); ++back) {
    const Index size = view.shape[view.shape.size() - back];
    if (size == 1) {
      continue;
    }
    if (back > shape.size() || size != shape[shape.size() - back]) {
      return std::nullopt;
    }
    strides[shape.size() - back] = view.strides[view.shape.size() - back];
  }
  view.shape = shape;
  view.strides = strides;
  return view;
}

}  // namespace

Error error_in(const TensorFile& file, const std::string& message) {
  return Error{file.path.string() + ": " + message};
}

Tensor conformed(const TensorFile& file, const Op& op, const Input& input, Sizes& sizes) {
  const StoredTensor& view = file.stored(input.name);
  const std::vector<std::string>& dimensions = input.dimensions;
  const auto refuse = [&](const std::string& detail) {
    return error_in(
        file, fmt::format("tensor '{}' has shape {}, but {} takes {}[{}]{}", input.name,
                          to_string(view.shape), op.name, input.name, join(dimensions), detail));
  };
  if (input.broadcasts) {
    const Shape shape = shape_of(dimensions, sizes);
    const std::optional<StoredTensor> whole = broadcast(view, shape);
    if (!whole) {
      throw refuse(", and it does not broadcast to " + to_string(shape));
    }
    return copied(file, input, *whole).reshaped(shape);
  }
  const std::size_t rank = view.shape.size();
  // With a dimension missing, [batch, seq, hidden] would pass for [heads, seq, dim].
  if (rank < dimensions.size() || (input.role == Role::shared && rank > dimensions.size())) {
    throw refuse("");
  }
  if (view.size() == 0) {
    throw refuse(", with no size 0");
  }
  const Shape shape = folded(view.shape, dimensions.size());
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const Index known = sizes.emplace(dimensions[axis], shape[axis]).first->second;
    if (known != shape[axis]) {
      throw refuse(fmt::format(", and {} is {} in the other tensors", dimensions[axis], known));
    }
  }
  return copied(file, input, view).reshaped(shape);
}

}  // namespace ulpgate

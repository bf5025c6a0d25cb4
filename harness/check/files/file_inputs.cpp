#include "harness/check/files/file_inputs.h"

#include <fmt/format.h>

#include <algorithm>

#include "harness/base/text.h"
#include "harness/check/names.h"
#include "harness/tensor/codes.h"
#include "harness/verdict/problem/problem.h"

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
    const std::optional<Tensor> codes =
        input.holds == Holds::tested_dtype ? std::nullopt : codes_in(view, Format::fp32);
    return codes ? *codes : TensorFile{file.path, {{input.name, view}}, {}}.at(input.name);
  }
  if (view.dtype.kind == Dtype::Kind::floating || view.dtype.kind == Dtype::Kind::codes) {
    throw error_in(file,
                   fmt::format("tensor '{}' is {}; it must hold {}", input.name, view.dtype.name,
                               input.holds == Holds::flags ? "booleans, of which true means attend"
                                                           : "integers"));
  }
  return as_integers(view, format_of(input.holds, {}));
}

/// A vector as rows that are about as long as a layer's, if its size allows that.
Shape as_matrix(Index size) {
  constexpr Index max_cols = 4096;
  constexpr Index max_single_row = 1 << 17;
  Index cols = std::min(size, max_cols);
  while (size % cols != 0) {
    --cols;
  }
  return cols < 64 && size <= max_single_row ? Shape{1, size} : Shape{size / cols, cols};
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

void pad_dimensions(StoredTensor& view, std::size_t count) {
  if (view.shape.size() < count) {
    view.shape.resize(count, 1);
    view.strides.resize(view.strides.empty() ? 0 : count, 0);
  }
}

}  // namespace

Error error_in(const TensorFile& file, const std::string& message) {
  return Error{file.path.string() + ": " + message};
}

Tensor conformed(const TensorFile& file, const Op& op, const Input& input, Sizes& sizes) {
  const std::optional<Tensor> codes = codes_in(file.stored(input.name), format_of(input.holds, {}));
  StoredTensor view = codes ? as_stored(*codes) : file.stored(input.name);
  const std::vector<std::string>& dimensions = input.dimensions;
  const auto refuse = [&](const std::string& detail) {
    return error_in(
        file, fmt::format("tensor '{}' has shape {}, but {} takes {}[{}]{}", input.name,
                          to_string(view.shape), op.name, input.name, join(dimensions), detail));
  };
  if (input.broadcasts) {
    const Shape whole = shape_of(dimensions, sizes);
    const std::optional<StoredTensor> spread = broadcast(view, whole);
    if (!spread) {
      throw refuse(", and it does not broadcast to " + to_string(whole));
    }
    return copied(file, input, *spread).reshaped(whole);
  }
  if (view.size() == 0) {
    throw refuse(", with no size 0");
  }
  if (dimensions.empty()) {
    if (view.size() != 1) {
      throw refuse(", which is one number");
    }
    return copied(file, input, view).reshaped({});
  }
  const bool is_derived = std::ranges::count(op.size_rule.derived, dimensions.front()) > 0;
  // One scale may be a number, and one for each row a vector.
  if (is_derived) {
    pad_dimensions(view, dimensions.size());
  }
  const Shape own =
      op.is_elementwise && view.shape.size() < 2 ? as_matrix(view.size()) : view.shape;
  // With a dimension missing, [batch, seq, hidden] would pass for [heads, seq, dim].
  const bool may_fold = input.role != Role::shared || is_derived;
  if (own.size() < dimensions.size() || (!may_fold && own.size() > dimensions.size())) {
    throw refuse("");
  }
  const Shape shape = folded(own, dimensions.size());
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const auto [name, more] = base_of(dimensions[axis]);
    const Index known = sizes.emplace(name, shape[axis] - more).first->second;
    if (known == 0) {
      throw refuse(fmt::format(", and {} cannot be 0", name));
    }
    if (known + more != shape[axis]) {
      const std::string source = std::ranges::count(op.size_rule.derived, name) == 0
                                     ? "in the other tensors"
                                     : "by the attributes " + join(passed_attributes(op));
      throw refuse(fmt::format(", and {} is {} {}", name, known, source));
    }
  }
  return copied(file, input, view).reshaped(shape);
}

}  // namespace ulpgate

#include "harness/device/worker/placed_input.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <numeric>

#include "harness/base/text.h"
#include "harness/tensor/codes.h"

namespace ulpgate {
namespace {

constexpr Index max_elements_with_gaps = Index{1} << 30U;

/// From the first element to the last, over the axes from `first_axis` on.
Index extent_of(const Shape& shape, const Shape& strides, std::size_t first_axis) {
  Index extent = 1;
  for (std::size_t axis = first_axis; axis < shape.size(); ++axis) {
    extent += (shape[axis] - 1) * strides[axis];
  }
  return extent;
}

std::map<std::size_t, Tensor> images_of(const Tensor& tensor, const Shape& strides) {
  const Shape& shape = tensor.shape();
  if (strides == dense_strides(shape)) {
    return {{0, packed(tensor)}};
  }
  const std::size_t width = bytes_of(tensor.format());
  const auto bytes = [width](Index elements) { return static_cast<std::size_t>(elements) * width; };
  const bool is_sliced = extent_of(shape, strides, 0) > max_elements_with_gaps;
  std::map<std::size_t, Tensor> images;
  for (Index first = 0; first < tensor.size(); first += tensor.cols()) {
    const Shape place = tensor.coordinates(first);
    const Index start = is_sliced ? place[0] * strides[0] : 0;
    Tensor& image = images[bytes(start)];
    if (image.size() == 0) {
      image = Tensor(tensor.format(), {extent_of(shape, strides, is_sliced ? 1 : 0)});
      std::ranges::fill(image.bytes(), poison);
    }
    const Index offset = std::inner_product(place.begin(), place.end(), strides.begin(), -start);
    for (Index col = 0; col < tensor.cols(); ++col) {
      std::memcpy(&image.bytes()[bytes(offset + col * strides.back())],
                  &tensor.bytes()[bytes(first + col)], width);
    }
  }
  return images;
}

/// So that a statistic that is kept, such as a largest value or a norm, is out of date.
Tensor quartered(const Tensor& tensor) {
  if (!is_real(tensor.format())) {
    return tensor;
  }
  const Array values = tensor.slice(0, tensor.rows()) * 0.25;
  Tensor result(tensor.format(), tensor.shape());
  result.write(0, {values.data(), static_cast<std::size_t>(values.size())});
  return result;
}

}  // namespace

Shape dense_strides(const Shape& shape) {
  Shape strides(shape.size());
  std::exclusive_scan(shape.rbegin(), shape.rend(), strides.rbegin(), Index{1}, std::multiplies());
  return strides;
}

PlacedInput::PlacedInput(const Runtime& runtime, const NamedTensor& input, const Shape& strides)
    : runtime_(&runtime),
      name_(input.name),
      images_(images_of(input.tensor, strides)),
      buffer_(runtime, name_, images_.rbegin()->first + images_.rbegin()->second.bytes().size(),
              /*is_sparse=*/true) {
  upload(/*is_shifted=*/false);
}

void PlacedInput::upload(bool is_shifted) const {
  for (const auto& [offset, image] : images_) {
    const Tensor values = is_shifted ? quartered(image) : image;
    const ByteSpan bytes = values.bytes();
    // Offsets that are out of order would send a right kernel out of bounds.
    const std::size_t cut =
        is_shifted && image.format() != Format::int32 ? bytes_of(image.format()) : 0;
    runtime_->upload(buffer_.data() + offset, bytes.subspan(cut));
    if (cut > 0) {
      runtime_->upload(buffer_.data() + offset + bytes.size() - cut, bytes.first(cut));
    }
  }
}

void PlacedInput::require_unchanged() const {
  for (const auto& [offset, image] : images_) {
    const Tensor after(image.format(), image.shape());
    runtime_->download(after.bytes(), buffer_.data() + offset);
    if (std::memcmp(after.bytes().data(), image.bytes().data(), after.bytes().size()) != 0) {
      throw KernelFailure(
          fmt::format("it changed {} of its input '{}', and does not declare \"in_place\"",
                      counted(difference(after, image).elements, "element"), name_));
    }
  }
}

}  // namespace ulpgate

#include "harness/tensor/tensor.h"

#include <cstdlib>

#include "harness/base/error.h"
#include "harness/base/text.h"
#include "harness/tensor/convert.h"
#include "reference/backend/elementwise.h"

namespace ulpgate {
namespace {

static_assert(std::endian::native == std::endian::little, "tensors are stored little-endian");

std::shared_ptr<std::byte> allocate(Format format, const Shape& shape) {
  const std::optional<std::size_t> bytes = checked_bytes(shape, bytes_of(format));
  void* memory = bytes ? std::malloc(std::max<std::size_t>(*bytes, 1)) : nullptr;
  if (memory == nullptr) {
    throw Error("not enough memory for a tensor of shape " + to_string(shape));
  }
  return {static_cast<std::byte*>(memory), std::free};
}

/// Of the elements from `first` on.
Gather rows_from(const Tensor& tensor, Index first, Index rows, Index cols) {
  const auto offset = static_cast<std::size_t>(first) * bytes_of(tensor.format());
  return {tensor.bytes().data() + offset, tensor.format(), rows, cols, tensor.cols(), 1};
}

}  // namespace

std::string to_string(const Shape& shape) {
  return "[" + join(shape, [](Index size) { return std::to_string(size); }) + "]";
}

std::optional<std::size_t> checked_bytes(const Shape& shape, std::size_t element_bytes) {
  auto bytes = static_cast<Index>(element_bytes);
  for (const Index size : shape) {
    if (size < 0 || __builtin_mul_overflow(bytes, size, &bytes)) {
      return std::nullopt;
    }
  }
  return static_cast<std::size_t>(bytes);
}

Tensor::Tensor(Format format, const Shape& shape)
    : Tensor(format, shape, allocate(format, shape)) {}

Tensor::Tensor(Format format, Shape shape, std::shared_ptr<std::byte> data, Backend* backend)
    : format_(format),
      shape_(std::move(shape)),
      size_(1),
      data_(std::move(data)),
      backend_(backend) {
  for (const Index size : shape_) {
    size_ *= size;
  }
}

Tensor Tensor::on(Backend* backend) const {
  if (backend == backend_) {
    return *this;
  }
  Tensor copy =
      backend == nullptr
          ? Tensor(format_, shape_)
          : Tensor(format_, shape_, backend->allocate_for<std::byte>(std::ssize(bytes())), backend);
  move_bytes(backend_, data_.get(), backend, copy.data_.get(), bytes().size());
  return copy;
}

void Tensor::read(Index first, std::span<double> values) const {
  Gather gather = rows_from(*this, first, 1, std::ssize(values));
  if (backend_ != nullptr) {
    std::ranges::copy(gathered(backend_, gather).on_host().row(0), values.begin());
    return;
  }
  gather.out = values.data();
  run_on_cpu(gather);
}

void Tensor::write(Index first, std::span<const double> values) {
  convert(Format::fp64, std::as_bytes(values), format_,
          data_.get() + static_cast<std::size_t>(first) * bytes_of(format_));
}

Array Tensor::gather(std::span<const Index> rows) const {
  const auto is_gap = [](Index row, Index next) { return next != row + 1; };
  if (!rows.empty() && std::ranges::adjacent_find(rows, is_gap) == rows.end()) {
    return slice(rows.front(), std::ssize(rows));
  }
  return gathered_rows(backend_, rows_from(*this, 0, 0, cols()), rows);
}

Array Tensor::slice(Index first_row, Index count) const {
  return gathered(backend_, rows_from(*this, first_row * cols(), count, cols()));
}

Array Tensor::columns(Index first, Index count) const {
  return gathered(backend_, rows_from(*this, first, rows(), count));
}

Tensor Tensor::rounded_to(Format format) const {
  if (format == format_) {
    return *this;
  }
  Tensor result(format, shape_);
  convert(format_, bytes(), format, result.data_.get());
  return result;
}

Shape Tensor::coordinates(Index flat) const {
  Shape result(shape_.size());
  for (std::size_t axis = shape_.size(); axis-- > 0;) {
    result[axis] = flat % shape_[axis];
    flat /= shape_[axis];
  }
  return result;
}

Difference difference(const Tensor& a, const Tensor& b) {
  const std::size_t width = bytes_of(a.format());
  Difference total;
  if (std::ranges::equal(a.bytes(), b.bytes())) {
    return total;
  }
  for (std::size_t at = 0; at < a.bytes().size(); at += width) {
    int bits = 0;
    for (std::size_t i = at; i < at + width; ++i) {
      bits += std::popcount(std::to_integer<unsigned>(a.bytes()[i] ^ b.bytes()[i]));
    }
    total = total + Difference{bits == 0 ? 0 : 1, bits};
  }
  return total;
}

}  // namespace ulpgate

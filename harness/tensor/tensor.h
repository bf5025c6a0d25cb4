// Typed storage: the bits that a kernel reads and writes.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "harness/results/figures.h"
#include "reference/numbers/array.h"
#include "reference/numbers/format.h"

namespace ulpgate {

using Shape = std::vector<Index>;

/// "[2, 128]".
std::string to_string(const Shape& shape);

/// The bytes of such a tensor, unless a size is negative or their product overflows.
std::optional<std::size_t> checked_bytes(const Shape& shape, std::size_t element_bytes);

/// Contiguous and row-major. Copies share their bytes. The last dimension gives the columns, and
/// all the others the rows. One in a backend's memory gives arrays there, and its bytes are out of
/// reach.
class Tensor {
 public:
  Tensor() = default;
  /// The values start unset.
  Tensor(Format format, const Shape& shape);
  /// Over bytes that someone else has made, which need not be aligned.
  Tensor(Format format, Shape shape, std::shared_ptr<std::byte> data, Backend* backend = nullptr);

  [[nodiscard]] Format format() const { return format_; }
  [[nodiscard]] const Shape& shape() const { return shape_; }
  [[nodiscard]] Index size() const { return size_; }
  [[nodiscard]] Index cols() const { return shape_.empty() ? 1 : shape_.back(); }
  [[nodiscard]] Index rows() const { return size_ == 0 ? 0 : size_ / cols(); }
  [[nodiscard]] std::span<std::byte> bytes() const {
    return {data_.get(), static_cast<std::size_t>(size_) * bytes_of(format_)};
  }

  [[nodiscard]] Backend* backend() const { return backend_; }
  /// A copy, unless it lies there already. Null is the host.
  [[nodiscard]] Tensor on(Backend* backend) const;

  /// Decodes the elements from `first` on.
  void read(Index first, std::span<double> values) const;
  /// Rounds each value once.
  void write(Index first, std::span<const double> values);

  [[nodiscard]] Array gather(std::span<const Index> rows) const;
  [[nodiscard]] Array slice(Index first_row, Index count) const;
  [[nodiscard]] Array columns(Index first, Index count) const;
  [[nodiscard]] Tensor rounded_to(Format format) const;
  [[nodiscard]] Tensor reshaped(Shape shape) const {
    return {format_, std::move(shape), data_, backend_};
  }
  /// The coordinates of the element at a flat index.
  [[nodiscard]] Shape coordinates(Index flat) const;

 private:
  Format format_ = Format::fp32;
  Shape shape_;
  Index size_ = 0;
  std::shared_ptr<std::byte> data_;
  Backend* backend_ = nullptr;
};

using Tensors = std::map<std::string, Tensor, std::less<>>;

/// How much differs between tensors of one format and size.
Difference difference(const Tensor& a, const Tensor& b);

}  // namespace ulpgate

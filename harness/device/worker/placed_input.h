#pragma once

#include "harness/device/worker/guarded_buffer.h"

namespace ulpgate {

Shape dense_strides(const Shape& shape);

/// An input in device memory, at any positive strides. The gaps that they leave hold NaN, except
/// that the gigabytes between very distant slices are never touched.
class PlacedInput {
 public:
  PlacedInput(const Runtime& runtime, const NamedTensor& input, const Shape& strides);

  [[nodiscard]] const GuardedBuffer& buffer() const { return buffer_; }
  /// Puts its values there, or else the same ones moved on by one place.
  void upload(bool is_shifted) const;
  /// Throws a KernelFailure if any of it, or of its gaps, has changed.
  void require_unchanged() const;

 private:
  const Runtime* runtime_;
  std::string name_;
  /// Stretches of the buffer as they were uploaded, by their offset in bytes.
  std::map<std::size_t, Tensor> images_;
  GuardedBuffer buffer_;
};

}  // namespace ulpgate

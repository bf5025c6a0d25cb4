#include "harness/tensor/tensor.h"

#include <cstdlib>
#include <cstring>

#include "harness/base/error.h"
#include "harness/base/text.h"
#include "reference/numbers/vectorise.h"

namespace ulpgate {
namespace {

static_assert(std::endian::native == std::endian::little, "tensors are stored little-endian");

template <Format Of>
using Word = std::conditional_t<
    bytes_of(Of) == 1, std::uint8_t,
    std::conditional_t<bytes_of(Of) == 2, std::uint16_t,
                       std::conditional_t<bytes_of(Of) == 4, std::uint32_t, std::uint64_t>>>;

template <Format Of>
ULPGATE_VECTORISED void decode_all(const std::byte* source, std::span<double> values) {
  constexpr Layout format = layout(Of);
  for (std::size_t i = 0; i < values.size(); ++i) {
    Word<Of> word = 0;
    std::memcpy(&word, source + i * sizeof word, sizeof word);
    values[i] = decode(format, word);
  }
}

template <Format Of>
ULPGATE_VECTORISED void encode_all(std::span<const double> values, std::byte* target) {
  constexpr Layout format = layout(Of);
  for (std::size_t i = 0; i < values.size(); ++i) {
    const auto word = static_cast<Word<Of>>(encode(format, values[i]));
    std::memcpy(target + i * sizeof word, &word, sizeof word);
  }
}

struct Codec {
  void (*decode)(const std::byte*, std::span<double>);
  void (*encode)(std::span<const double>, std::byte*);
};

template <class Integer>
constexpr Codec integer_codec = {[](const std::byte* source, std::span<double> values) {
                                   for (std::size_t i = 0; i < values.size(); ++i) {
                                     Integer word = 0;
                                     std::memcpy(&word, source + i * sizeof word, sizeof word);
                                     values[i] = static_cast<double>(word);
                                   }
                                 },
                                 [](std::span<const double> values, std::byte* target) {
                                   for (std::size_t i = 0; i < values.size(); ++i) {
                                     const auto word = static_cast<Integer>(values[i]);
                                     std::memcpy(target + i * sizeof word, &word, sizeof word);
                                   }
                                 }};

template <std::size_t... Number>
std::array<Codec, sizeof...(Number) + 3> make_codecs(std::index_sequence<Number...> /*formats*/) {
  return {Codec{decode_all<all_formats[Number]>, encode_all<all_formats[Number]>}...,
          integer_codec<std::uint8_t>, integer_codec<std::int32_t>, integer_codec<std::int64_t>};
}

const Codec& codec(Format format) {
  static const auto codecs = make_codecs(std::make_index_sequence<all_formats.size()>());
  return codecs.at(static_cast<std::size_t>(format));
}

std::shared_ptr<std::byte> allocate(Format format, const Shape& shape) {
  const std::optional<std::size_t> bytes = checked_bytes(shape, bytes_of(format));
  void* memory = bytes ? std::malloc(std::max<std::size_t>(*bytes, 1)) : nullptr;
  if (memory == nullptr) {
    throw Error("not enough memory for a tensor of shape " + to_string(shape));
  }
  return {static_cast<std::byte*>(memory), std::free};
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

Tensor::Tensor(Format format, Shape shape, std::shared_ptr<std::byte> data)
    : format_(format), shape_(std::move(shape)), size_(1), data_(std::move(data)) {
  for (const Index size : shape_) {
    size_ *= size;
  }
}

void Tensor::read(Index first, std::span<double> values) const {
  codec(format_).decode(data_.get() + static_cast<std::size_t>(first) * bytes_of(format_), values);
}

void Tensor::write(Index first, std::span<const double> values) {
  codec(format_).encode(values, data_.get() + static_cast<std::size_t>(first) * bytes_of(format_));
}

Array Tensor::gather(std::span<const Index> rows) const {
  Array result(std::ssize(rows), cols());
  for (Index i = 0; i < result.rows(); ++i) {
    read(rows[static_cast<std::size_t>(i)] * cols(), result.row(i));
  }
  return result;
}

Array Tensor::slice(Index first_row, Index count) const {
  Array result(count, cols());
  read(first_row * cols(), {result.data(), static_cast<std::size_t>(result.size())});
  return result;
}

Tensor Tensor::rounded_to(Format format) const {
  if (format == format_) {
    return *this;
  }
  Tensor result(format, shape_);
  std::vector<double> row(static_cast<std::size_t>(cols()));
  for (Index i = 0; i < rows(); ++i) {
    read(i * cols(), row);
    result.write(i * cols(), row);
  }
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

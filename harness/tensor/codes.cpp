#include "harness/tensor/codes.h"

#include <algorithm>
#include <cstring>

namespace ulpgate {

Tensor packed(const Tensor& codes) {
  if (codes.format() != Format::e2m1) {
    return codes;
  }
  Shape shape = codes.shape();
  shape.back() /= 2;
  const Tensor bytes(Format::int8, shape);
  for (std::size_t i = 0; std::byte & both : bytes.bytes()) {
    both = codes.bytes()[i] | codes.bytes()[i + 1] << 4U;
    i += 2;
  }
  return bytes;
}

Tensor unpacked(const Tensor& bytes) {
  Shape shape = bytes.shape().empty() ? Shape{1} : bytes.shape();
  shape.back() *= 2;
  const Tensor codes(Format::e2m1, shape);
  for (std::size_t i = 0; const std::byte both : bytes.bytes()) {
    codes.bytes()[i++] = both & std::byte{15};
    codes.bytes()[i++] = both >> 4U;
  }
  return codes;
}

std::optional<Tensor> codes_in(const StoredTensor& view, Format expected) {
  Dtype dtype = view.dtype;
  if (dtype == integer_dtype(/*is_signed=*/false, 1)) {
    dtype = codes_dtype(expected == Format::e2m1 ? "e2m1x2" : name_of(expected));
  }
  if (dtype.kind != Dtype::Kind::codes) {
    return std::nullopt;
  }
  const Tensor copy(dtype.format, view.shape);
  std::vector<std::byte> scratch;
  std::ranges::copy(view.bytes(0, view.size(), scratch), copy.bytes().begin());
  return dtype == dtype_of(dtype.format) ? copy : unpacked(copy);
}

Tensor as_integers(const StoredTensor& view, Format format) {
  const std::size_t width = view.dtype.bytes;
  const auto unused = static_cast<unsigned>(64 - 8 * width);
  const double limit = std::min(power_of_two(8 * static_cast<int>(bytes_of(format)) - 1), 0x1p62);
  Tensor result(format, view.shape);
  std::vector<std::byte> scratch;
  const ByteSpan bytes = view.bytes(0, view.size(), scratch);
  for (Index i = 0; i < result.size(); ++i) {
    std::uint64_t word = 0;
    std::memcpy(&word, &bytes[static_cast<std::size_t>(i) * width], width);
    const double value =
        view.dtype.kind == Dtype::Kind::signed_integer
            ? static_cast<double>(static_cast<std::int64_t>(word << unused) >> unused)
            : static_cast<double>(word);
    const double kept = format == Format::boolean ? static_cast<double>(value != 0)
                                                  : std::clamp(value, -limit, limit - 1);
    result.write(i, {&kept, 1});
  }
  return result;
}

}  // namespace ulpgate
